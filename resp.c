#include "resp.h"

enum { HEADER_BYTES_MAX = 23, VERBATIM_PREFIX_BYTES = 4 };

static const struct str line_end = {"\r\n", 2};

/* Finds the line that starts at `scan->size`, and gives it without its newline. */
static inline bool find_line(struct resp_scan *scan, struct str input, struct str *line)
{
    size_t end = scan->searched > scan->size ? scan->searched : scan->size;
    while (end < input.size && input.data[end] != '\n')
        end++;
    scan->searched = end;
    if (end < input.size)
        *line = (struct str){input.data + scan->size, end - scan->size};
    return end < input.size;
}

/* Reads the number between a line's type byte and its carriage return. */
static inline bool line_number(struct str line, int64_t min, int64_t max, int64_t *out)
{
    return line.size > 2 && line.size < HEADER_BYTES_MAX && line.data[line.size - 1] == '\r' &&
           str_to_int((struct str){line.data + 1, line.size - 2}, min, max, out);
}

static enum resp_status skip_string(struct resp_scan *scan, struct str input, size_t size)
{
    const size_t end = scan->searched + 1 + size + line_end.size;
    if (end > input.size)
        return RESP_PARTIAL;
    scan->size = end;
    return input.data[end - 2] == '\r' && input.data[end - 1] == '\n' ? RESP_COMPLETE
                                                                      : RESP_INVALID;
}

/* Passes one value, or the header of an aggregate, whose number of values it puts in `inside`. */
static enum resp_status skip_value(struct resp_scan *scan, struct str input, int64_t count_max,
                                   int64_t *inside)
{
    struct str line;
    int64_t number = 0;
    if (!find_line(scan, input, &line))
        return RESP_PARTIAL;
    const char type = line.data[0];
    bool valid = line.size >= 2 && line.data[line.size - 1] == '\r';
    switch (type) {
    case '$':
    case '!':
    case '=':
        valid = line_number(line, type == '$' ? -1 : 0, count_max, &number) &&
                (type != '=' || number >= VERBATIM_PREFIX_BYTES);
        if (valid && number >= 0)
            return skip_string(scan, input, (size_t)number);
        break;
    case '*':
    case '~':
    case '>':
    case '%':
        valid = line_number(line, type == '*' ? -1 : 0, count_max, &number);
        *inside = type == '%' ? 2 * number : number;
        break;
    case ':':
        valid = line_number(line, INT64_MIN, INT64_MAX, &number);
        break;
    default:
        valid = valid && type != '\0' && strchr("+-_#,(", type) != NULL;
    }
    scan->size = scan->searched + 1;
    return valid ? RESP_COMPLETE : RESP_INVALID;
}

enum resp_status resp_scan(struct resp_scan *scan, struct str input, size_t bytes_max)
{
    const int64_t count_max = bytes_max < INT32_MAX ? (int64_t)bytes_max : INT32_MAX;
    input.size = input.size < bytes_max ? input.size : bytes_max;
    while (scan->size == 0 || scan->depth > 0) {
        int64_t inside = 0;
        const enum resp_status status = skip_value(scan, input, count_max, &inside);
        if (status != RESP_COMPLETE)
            return input.size == bytes_max ? RESP_INVALID : status;
        if (inside > 0 && scan->depth == RESP_DEPTH_MAX)
            return RESP_INVALID;
        if (inside > 0)
            scan->left[scan->depth++] = (uint32_t)inside;
        while (inside <= 0 && scan->depth > 0 && --scan->left[scan->depth - 1] == 0)
            scan->depth--;
    }
    return RESP_COMPLETE;
}

static struct resp_value take_string(struct str *message, char type, size_t size)
{
    const size_t prefix = type == '=' ? VERBATIM_PREFIX_BYTES : 0;
    const struct str text = {message->data + prefix, size - prefix};
    *message = str_skip(*message, size + line_end.size);
    return (struct resp_value){type == '!' ? RESP_ERROR : RESP_STRING, text, 0};
}

struct resp_value resp_next(struct str *message)
{
    const struct str line = str_cut(message, '\n'), none = {"", 0};
    if (line.size < 2)
        return (struct resp_value){RESP_NULL, none, 0};
    const struct str text = {line.data + 1, line.size - 2};
    int64_t number = -1;
    switch (line.data[0]) {
    case '+':
        return (struct resp_value){RESP_STATUS, text, 0};
    case '-':
        return (struct resp_value){RESP_ERROR, text, 0};
    case ',':
    case '(':
        return (struct resp_value){RESP_STRING, text, 0};
    case '#':
        return (struct resp_value){RESP_INTEGER, none, str_equal(text, "t")};
    case ':':
        line_number(line, INT64_MIN, INT64_MAX, &number);
        return (struct resp_value){RESP_INTEGER, none, number};
    default:
        break;
    }
    if (line.data[0] == '_' || !line_number(line, 0, INT32_MAX, &number))
        return (struct resp_value){RESP_NULL, none, 0};
    switch (line.data[0]) {
    case '*':
    case '~':
        return (struct resp_value){RESP_ARRAY, none, number};
    case '>':
        return (struct resp_value){RESP_PUSH, none, number};
    case '%':
        return (struct resp_value){RESP_MAP, none, 2 * number};
    default:
        return take_string(message, line.data[0], (size_t)number);
    }
}

static enum resp_status invalid(struct buf *error, const char *cause)
{
    buf_put(error, cause);
    return RESP_INVALID;
}

static enum resp_status scan_inline(struct resp_scan *scan, struct str input, struct words *out,
                                    struct buf *error)
{
    struct str line;
    if (!find_line(scan, input, &line))
        return RESP_PARTIAL;
    scan->size = line.size + 1;
    if (!words_split(out, line))
        return invalid(error, "unbalanced quotes in request");
    if (out->count > RESP_REQUEST_WORDS_MAX)
        return invalid(error, "too big inline request");
    return RESP_COMPLETE;
}

/* Fills `out` with the words that this call passes. */
static enum resp_status scan_words(struct resp_scan *scan, struct str input, bool authenticated,
                                   struct words *out, struct buf *error)
{
    struct str line;
    int64_t number = 0;
    if (scan->size == 0) {
        if (!find_line(scan, input, &line))
            return RESP_PARTIAL;
        if (!line_number(line, INT64_MIN, RESP_REQUEST_WORDS_MAX, &number))
            return invalid(error, "invalid multibulk length");
        if (!authenticated && number > RESP_STRANGER_WORDS_MAX)
            return invalid(error, "unauthenticated multibulk length");
        scan->size = line.size + 1;
        scan->left[0] = (uint32_t)most(number, 0);
    }
    if (out->capacity < scan->left[0]) {
        out->capacity = scan->left[0];
        out->word = must_resize(out->word, out->capacity * sizeof *out->word);
    }
    for (out->count = 0; scan->left[0] > 0; scan->left[0]--) {
        if (!find_line(scan, input, &line))
            return RESP_PARTIAL;
        if (line.data[0] != '$') {
            buf_printf(error, "expected '$', got '%c'", line.data[0]);
            return RESP_INVALID;
        }
        if (!line_number(line, 0, RESP_REQUEST_BYTES_MAX, &number))
            return invalid(error, "invalid bulk length");
        if (!authenticated && number > RESP_STRANGER_BYTES_MAX)
            return invalid(error, "unauthenticated bulk length");
        const enum resp_status status = skip_string(scan, input, (size_t)number);
        if (status != RESP_COMPLETE)
            return status == RESP_INVALID ? invalid(error, "invalid bulk length") : status;
        out->word[out->count++] = (struct str){line.data + line.size + 1, (size_t)number};
    }
    return RESP_COMPLETE;
}

enum resp_status resp_request(struct resp_scan *scan, struct str input, bool authenticated,
                              struct words *out, struct buf *error)
{
    const size_t bytes_max = authenticated ? RESP_REQUEST_BYTES_MAX : RESP_STRANGER_BYTES_MAX;
    const bool array = input.size > 0 && input.data[0] == '*', resumed = scan->size > 0;
    input.size = input.size < bytes_max ? input.size : bytes_max;
    const enum resp_status status = array ? scan_words(scan, input, authenticated, out, error)
                                          : scan_inline(scan, input, out, error);
    if (status == RESP_PARTIAL && input.size == bytes_max)
        return invalid(error, array ? "too big request" : "too big inline request");
    if (status != RESP_COMPLETE || !resumed)
        return status;
    /* The earlier words may have moved since they were passed. */
    *scan = (struct resp_scan){0};
    return scan_words(scan, input, authenticated, out, error);
}

/* Writes backwards from `end`, and returns the start. */
static char *put_header(char *end, char type, int64_t number)
{
    *--end = '\n';
    *--end = '\r';
    end = put_decimal(end, number);
    *--end = type;
    return end;
}

void resp_add_header(struct buf *out, char type, int64_t number)
{
    char bytes[HEADER_BYTES_MAX], *end = bytes + sizeof bytes;
    const char *start = put_header(end, type, number);
    buf_add(out, (struct str){start, (size_t)(end - start)});
}

void resp_add_array(struct buf *out, size_t count)
{
    resp_add_header(out, '*', (int64_t)count);
}

void resp_add_string(struct buf *out, struct str text)
{
    resp_add_header(out, '$', (int64_t)text.size);
    buf_add(out, text);
    buf_add(out, line_end);
}

void resp_add_command(struct buf *out, const char *const words[])
{
    size_t count = 0;
    while (words[count] != NULL)
        count++;
    resp_add_array(out, count);
    for (size_t i = 0; i < count; i++)
        resp_add_string(out, str_of(words[i]));
}

void resp_add_decimal(struct buf *out, int64_t number)
{
    char bytes[2 * HEADER_BYTES_MAX], *end = bytes + sizeof bytes - line_end.size;
    char *digits = put_decimal(end, number);
    const char *start = put_header(digits, '$', end - digits);
    memcpy(end, line_end.data, line_end.size);
    buf_add(out, (struct str){start, (size_t)(end - start) + line_end.size});
}

void resp_add_line(struct buf *out, char type, struct str text)
{
    buf_add(out, (struct str){&type, 1});
    buf_add(out, text);
    for (size_t i = out->size - text.size; i < out->size; i++)
        if (out->data[i] == '\r' || out->data[i] == '\n')
            out->data[i] = ' ';
    buf_add(out, line_end);
}

void resp_add_aggregate(struct buf *out, bool resp3, char type, size_t count)
{
    if (resp3)
        resp_add_header(out, type, (int64_t)count);
    else
        resp_add_array(out, type == '%' ? 2 * count : count);
}

void resp_add_null(struct buf *out, bool resp3, char type)
{
    if (resp3)
        buf_put(out, "_\r\n");
    else
        resp_add_header(out, type, -1);
}

void resp_add_verbatim(struct buf *out, bool resp3, struct str text)
{
    const struct str prefix = str_of(resp3 ? "txt:" : "");
    resp_add_header(out, resp3 ? '=' : '$', (int64_t)(prefix.size + text.size));
    buf_add(out, prefix);
    buf_add(out, text);
    buf_add(out, line_end);
}
