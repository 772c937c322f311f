#include "harness.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { READ_BYTES = 4096, HEADER_BYTES_MAX = 32 };

struct conn {
    int fd, limit_ms;
    bool closed, deferred;
    char *input;
    size_t start, end, capacity; /* input[start] to input[end] is unread */
    /* Of the reply that is arriving: the bytes of its whole values, and how many are to come. */
    size_t scanned;
    int64_t awaited;
};

/* One value without its items. */
struct header {
    enum reply_type type;
    const char *text;
    size_t length, bytes;
    int count;
};

static const struct reply absent = {.text = "", .integer = -1, .raw = ""};
static const struct reply timed_out = {.text = "timed out", .integer = -1, .raw = ""};
static const struct reply hung_up = {.text = "connection closed", .integer = -1, .raw = ""};

const struct reply *reply_at(const struct reply *list, int index)
{
    return index >= 0 && index < list->count ? &list->item[index] : &absent;
}

const struct reply *reply_get(const struct reply *record, const char *key)
{
    for (int i = 0; i + 1 < record->count; i += 2)
        if (text_is(record->item[i].text, key))
            return &record->item[i + 1];
    return &absent;
}

const char *reply_field(const struct reply *record, const char *key)
{
    return reply_get(record, key)->text;
}

const struct reply *reply_find(const struct reply *list, const char *key, const char *value)
{
    for (int i = 0; i < list->count; i++)
        if (text_is(reply_field(&list->item[i], key), value))
            return &list->item[i];
    return &absent;
}

const char *info_field(const char *info, const char *key)
{
    const size_t length = strlen(key);
    for (const char *line = info; *line; line += strspn(line, "\r\n")) {
        if (strncmp(line, key, length) == 0 && line[length] == ':')
            return textf("%.*s", (int)strcspn(line + length + 1, "\r\n"), line + length + 1);
        line += strcspn(line, "\r\n");
    }
    return "";
}

static bool ready_by(int fd, short events, double deadline_ms)
{
    struct pollfd entry = {.fd = fd, .events = events};
    int ready = 0;
    do {
        const double left_ms = deadline_ms - clock_ms();
        ready = poll(&entry, 1, left_ms > 0 ? (int)(left_ms + 0.999) : 0);
    } while (ready == -1 && errno == EINTR);
    return ready == 1;
}

static struct conn *connect_to(const struct sockaddr *address, socklen_t length, int limit_ms)
{
    const int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd == -1)
        harness_fail("cannot make a socket: %s", strerror(errno));
    int error = connect(fd, address, length) == 0 ? 0 : errno;
    socklen_t size = sizeof error;
    if (error == EINPROGRESS && ready_by(fd, POLLOUT, clock_ms() + limit_ms))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error) {
        close(fd);
        return NULL;
    }
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    struct conn *conn = must_calloc(sizeof *conn);
    *conn = (struct conn){.fd = fd, .limit_ms = limit_ms, .awaited = 1};
    return conn;
}

struct conn *conn_open(const char *address, int port, int limit_ms)
{
    if (*address == '/') {
        struct sockaddr_un path = {.sun_family = AF_UNIX};
        snprintf(path.sun_path, sizeof path.sun_path, "%s", address);
        return connect_to((struct sockaddr *)&path, sizeof path, limit_ms);
    }
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(address, textf("%d", port), &hints, &found) != 0)
        return NULL;
    struct conn *conn = NULL;
    for (const struct addrinfo *each = found; each && !conn; each = each->ai_next)
        conn = connect_to(each->ai_addr, each->ai_addrlen, limit_ms);
    freeaddrinfo(found);
    return conn;
}

void conn_close(struct conn *conn)
{
    if (!conn)
        return;
    if (conn->deferred)
        harness_cancel(conn);
    close(conn->fd);
    free(conn->input);
    free(conn);
}

static void close_deferred(void *object)
{
    struct conn *conn = object;
    conn->deferred = false;
    conn_close(conn);
}

void conn_close_at_finish(struct conn *conn)
{
    conn->deferred = true;
    harness_defer(close_deferred, conn);
}

void conn_set_limit(struct conn *conn, int limit_ms)
{
    conn->limit_ms = limit_ms;
}

int conn_fd(const struct conn *conn)
{
    return conn->fd;
}

bool conn_is_closed(const struct conn *conn)
{
    return conn->closed;
}

bool conn_send_raw(struct conn *conn, const void *bytes, size_t length)
{
    const double deadline_ms = clock_ms() + conn->limit_ms;
    for (size_t done = 0; done < length;) {
        const ssize_t sent =
            send(conn->fd, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        if (sent >= 0) {
            done += (size_t)sent;
        } else if (errno != EAGAIN) {
            conn->closed = true;
            return false;
        } else if (!ready_by(conn->fd, POLLOUT, deadline_ms)) {
            return false;
        }
    }
    return true;
}

static char unescape(char letter)
{
    switch (letter) {
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case 't':
        return '\t';
    default:
        return letter;
    }
}

/* Copies one word and returns what follows it. */
static const char *take_word(const char *at, char *word)
{
    const bool quoted = *at == '"';
    for (at += quoted; *at && *at != (quoted ? '"' : ' '); at++) {
        if (quoted && *at == '\\' && at[1])
            *word++ = unescape(*++at);
        else
            *word++ = *at;
    }
    *word = '\0';
    return *at ? at + 1 : at;
}

const char *command_bytes(const char *command)
{
    const size_t length = strlen(command);
    const size_t room = length + HEADER_BYTES_MAX * ((size_t)text_count(command, " ") +
                                                     (size_t)text_count(command, "\"") + 1);
    char *word = scratch(length + 1);
    char *body = scratch(room);
    size_t used = 0;
    int words = 0;
    for (const char *at = command + strspn(command, " "); *at; at += strspn(at, " ")) {
        at = take_word(at, word);
        used += (size_t)snprintf(body + used, room - used, "$%zu\r\n%s\r\n", strlen(word), word);
        words++;
    }
    return textf("*%d\r\n%s", words, body);
}

static bool send_command(struct conn *conn, const char *command)
{
    const char *bytes = command_bytes(command);
    return conn_send_raw(conn, bytes, strlen(bytes));
}

bool conn_send(struct conn *conn, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const bool sent = send_command(conn, vtextf(format, arguments));
    va_end(arguments);
    return sent;
}

const struct reply *conn_ask(struct conn *conn, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    send_command(conn, vtextf(format, arguments));
    va_end(arguments);
    return conn_read(conn);
}

/* False if the value has not all arrived. */
static bool read_header(const char *at, size_t available, struct header *header)
{
    const char *newline = available ? memchr(at, '\n', available) : NULL;
    if (!newline)
        return false;
    const size_t line = (size_t)(newline - at) + 1;
    if (line < 3 || newline[-1] != '\r' || !*at || !strchr("+-:$*_,#(=%~>", *at))
        harness_fail("not RESP: %.*s", (int)line, at);
    *header = (struct header){(enum reply_type)at[0], at + 1, line - 3, line, 0};
    if (!strchr("$=*%~>", *at))
        return true;
    const int64_t size = text_number(at + 1);
    header->length = 0;
    if (size < 0) {
        header->type = REPLY_NULL;
    } else if (header->type == REPLY_BULK || header->type == REPLY_VERBATIM) {
        const size_t prefix = header->type == REPLY_VERBATIM ? strlen("txt:") : 0;
        header->text = at + line + prefix;
        header->length = (size_t)size - prefix;
        header->bytes += (size_t)size + 2;
        if (header->bytes <= available && memcmp(at + header->bytes - 2, "\r\n", 2) != 0)
            harness_fail("a string is not as long as it claims: %.*s", (int)header->bytes, at);
    } else {
        header->count = (int)(header->type == REPLY_MAP ? 2 * size : size);
    }
    return header->bytes <= available;
}

/* Builds the value at `at`, which is known to be whole. */
static void build(struct reply *reply, const char *at, const char *end)
{
    struct header header = {.text = ""};
    read_header(at, (size_t)(end - at), &header);
    const char *text = memcpy(scratch(header.length + 1), header.text, header.length);
    struct reply *item = header.count ? scratch((size_t)header.count * sizeof *item) : NULL;
    *reply = (struct reply){header.type, text, header.length, text_number(text), header.count,
                            item,        at,   header.bytes};
    for (int i = 0; i < header.count; i++) {
        build(&item[i], at + reply->raw_length, end);
        reply->raw_length += item[i].raw_length;
    }
}

static bool reply_is_whole(struct conn *conn)
{
    struct header header;
    while (conn->awaited > 0 && conn->input &&
           read_header(conn->input + conn->start + conn->scanned,
                       conn->end - conn->start - conn->scanned, &header)) {
        conn->scanned += header.bytes;
        conn->awaited += header.count - 1;
    }
    return conn->awaited == 0;
}

/* False if nothing more came in time. */
static bool receive(struct conn *conn, double deadline_ms)
{
    if (conn->start > 0) {
        conn->end -= conn->start;
        memmove(conn->input, conn->input + conn->start, conn->end);
        conn->start = 0;
    }
    if (conn->capacity - conn->end < READ_BYTES) {
        conn->capacity = 2 * conn->capacity + READ_BYTES;
        conn->input = must_realloc(conn->input, conn->capacity);
    }
    if (!ready_by(conn->fd, POLLIN, deadline_ms))
        return false;
    const ssize_t got = recv(conn->fd, conn->input + conn->end, conn->capacity - conn->end, 0);
    if (got > 0)
        conn->end += (size_t)got;
    else
        conn->closed = true;
    return got > 0;
}

/* The bytes of the next reply, valid until the next read; NULL if it does not come. */
static const char *take_reply(struct conn *conn, size_t *length)
{
    const double deadline_ms = clock_ms() + conn->limit_ms;
    while (!reply_is_whole(conn))
        if (!receive(conn, deadline_ms))
            return NULL;
    *length = conn->scanned;
    conn->start += conn->scanned;
    conn->scanned = 0;
    conn->awaited = 1;
    return conn->input + conn->start - *length;
}

const struct reply *conn_read(struct conn *conn)
{
    size_t length = 0;
    const char *bytes = take_reply(conn, &length);
    if (!bytes)
        return conn->closed ? &hung_up : &timed_out;
    const char *raw = memcpy(scratch(length + 1), bytes, length);
    struct reply *reply = scratch(sizeof *reply);
    build(reply, raw, raw + length);
    return reply;
}

enum reply_type conn_skip(struct conn *conn)
{
    size_t length = 0;
    const char *bytes = take_reply(conn, &length);
    return bytes ? (enum reply_type)bytes[0] : REPLY_NONE;
}
