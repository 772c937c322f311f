#include "cli.h"

#include "os.h"
#include "resp.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum outcome { YES, NO, NO_ANSWER }; /* the exit status */
enum { STATUS_WAIT_S = 3, CALL_WAIT_S = 30, ANSWER_BYTES_MAX = 1 << 28 };

struct session {
    const char *address, *user, *password_file;
    int fd;
    struct buf in, password;
    size_t used; /* by the last reply */
};

static bool complain(const char *subject, const char *cause)
{
    fprintf(stderr, "sentinel: %s: %s\n", subject, cause);
    return false;
}

/* Bounds connecting, sending and each wait for input. 0 is no bound. */
static void set_patience(int fd, int seconds)
{
    const struct timeval limit = {.tv_sec = seconds};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static const char *last_error(void)
{
    return strerror(errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno);
}

static bool try_address(struct session *s, const struct sockaddr *to, socklen_t size)
{
    if (s->fd >= 0)
        close(s->fd);
    s->fd = socket(to->sa_family, SOCK_STREAM, 0);
    if (s->fd < 0)
        return false;
    set_patience(s->fd, STATUS_WAIT_S);
    return connect(s->fd, to, size) == 0;
}

static bool dial(struct session *s)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    if (strchr(s->address, '/') != NULL && strlen(s->address) < sizeof local.sun_path) {
        memcpy(local.sun_path, s->address, strlen(s->address));
        return try_address(s, (struct sockaddr *)&local, sizeof local) ||
               complain(s->address, last_error());
    }
    const char *colon = strrchr(s->address, ':');
    int64_t port;
    if (colon == NULL || !str_to_int(str_of(colon + 1), 1, UINT16_MAX, &port))
        return complain(s->address, "expected HOST:PORT, or the path of a Unix socket");
    const size_t bracket = s->address[0] == '[' && colon[-1] == ']';
    char *host =
        must_copy((struct str){s->address + bracket, (size_t)(colon - s->address) - 2 * bracket});
    struct addrinfo *found;
    const int error =
        getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    free(host);
    if (error != 0)
        return complain(s->address, gai_strerror(error));
    const struct addrinfo *a = found;
    while (a != NULL && !try_address(s, a->ai_addr, a->ai_addrlen))
        a = a->ai_next;
    const bool connected = a != NULL || complain(s->address, last_error());
    freeaddrinfo(found);
    return connected;
}

/* The reply lasts until the next one is read. */
static bool receive(struct session *s, struct str *reply)
{
    struct resp_scan scan = {0};
    enum resp_status status;
    buf_drop(&s->in, s->used);
    while ((status = resp_scan(&scan, buf_str(&s->in), ANSWER_BYTES_MAX)) == RESP_PARTIAL) {
        char bytes[16384];
        const ssize_t got = recv(s->fd, bytes, sizeof bytes, 0);
        if (got <= 0) {
            errno = got == 0 ? ECONNRESET : errno;
            return false;
        }
        buf_add(&s->in, (struct str){bytes, (size_t)got});
    }
    *reply = (struct str){s->in.data, s->used = scan.size};
    errno = EPROTO;
    return status == RESP_COMPLETE;
}

static bool ask(struct session *s, const char *const words[], struct str *reply)
{
    struct buf request = {0};
    resp_add_command(&request, words);
    /* If this fails, a refusal may still be there to read. */
    send(s->fd, request.data, request.size, MSG_NOSIGNAL);
    buf_free(&request);
    return receive(s, reply);
}

/* Reports a reply that is not of the type expected. */
static bool expect(const struct session *s, struct resp_value value, enum resp_type type)
{
    if (value.type == RESP_ERROR)
        fprintf(stderr, "sentinel: %s: %.*s\n", s->address, (int)value.text.size, value.text.data);
    else if (value.type != type)
        complain(s->address, strerror(EPROTO));
    if (str_starts(value.text, "ERR unknown subcommand 'STATUS'"))
        fputs("That is a stock Sentinel, which has no status report.\n", stderr);
    if (str_starts(value.text, "NOAUTH"))
        fputs("Give the password in SENTINEL_PASSWORD, or with --password-file.\n", stderr);
    return value.type == type;
}

static bool log_in(struct session *s)
{
    const char *password = str_of(getenv("SENTINEL_PASSWORD")).data;
    if (s->password_file != NULL) {
        const int error = os_read_file(NULL, s->password_file, &s->password);
        const struct str line = str_first_line(&s->password);
        if (error != 0 || line.size == 0)
            return complain(s->password_file,
                            error != 0 ? strerror(error) : "it holds no password");
        password = line.data;
        s->password.data[line.data + line.size - s->password.data] = '\0';
    }
    if (password[0] == '\0' && s->user == NULL)
        return true;
    struct str reply;
    if (!ask(s, WORDS("AUTH", s->user != NULL ? s->user : "default", password), &reply))
        return complain(s->address, last_error());
    return expect(s, resp_next(&reply), RESP_STATUS);
}

/* Prints every value inside a reply, each followed by `separator` and the last by a newline. */
static void print(struct str reply, char separator)
{
    while (reply.size > 0) {
        const struct resp_value value = resp_next(&reply);
        if (value.type == RESP_INTEGER)
            printf("%" PRId64, value.number);
        else if (value.number > 0)
            continue;
        fwrite(value.text.data, 1, value.text.size, stdout);
        putchar(reply.size > 0 ? separator : '\n');
    }
}

static enum outcome run_status(struct session *s, bool json)
{
    struct str reply;
    if (!ask(s, WORDS("SENTINEL", "STATUS", json ? "JSON" : NULL), &reply)) {
        complain(s->address, last_error());
        return NO_ANSWER;
    }
    if (!expect(s, resp_next(&reply), RESP_ARRAY))
        return NO_ANSWER;
    const struct resp_value ready = resp_next(&reply), report = resp_next(&reply);
    if (!expect(s, ready, RESP_INTEGER) || !expect(s, report, RESP_STRING))
        return NO_ANSWER;
    fwrite(report.text.data, 1, report.text.size, stdout);
    return ready.number == 1 ? YES : NO;
}

static enum outcome run_call(struct session *s, const char *const words[])
{
    const struct str name = str_of(words[0]);
    const bool streams = str_is(name, "subscribe") || str_is(name, "psubscribe");
    struct str reply;
    set_patience(s->fd, CALL_WAIT_S);
    for (bool got = ask(s, words, &reply); got; got = receive(s, &reply)) {
        struct str rest = reply;
        const struct resp_value first = resp_next(&rest);
        if (first.type == RESP_ERROR && !expect(s, first, RESP_STATUS))
            return NO;
        print(reply, streams ? ' ' : '\n');
        if (fflush(stdout) != 0 || !streams)
            return ferror(stdout) ? NO : YES;
        set_patience(s->fd, 0);
    }
    if (str_is(name, "shutdown") && errno == ECONNRESET)
        return YES;
    complain(s->address, last_error());
    return NO_ANSWER;
}

int cli_main(int argc, char *argv[])
{
    const bool status = strcmp(argv[0], "status") == 0;
    struct session s = {.fd = -1};
    bool json = false;
    int i = 1;
    for (; i < argc && (status || s.address == NULL); i++) {
        if (status && strcmp(argv[i], "--json") == 0)
            json = true;
        else if (strcmp(argv[i], "--user") == 0 && i + 1 < argc)
            s.user = argv[++i];
        else if (strcmp(argv[i], "--password-file") == 0 && i + 1 < argc)
            s.password_file = argv[++i];
        else if (argv[i][0] != '-' && s.address == NULL)
            s.address = argv[i];
        else
            break;
    }
    if (status ? i < argc : i == argc || s.address == NULL) {
        const bool asked = i < argc && strcmp(argv[i], "--help") == 0;
        fputs("usage:\n" CLI_USAGE "The password may also be given in SENTINEL_PASSWORD.\n",
              asked ? stdout : stderr);
        return asked ? YES : NO_ANSWER;
    }
    s.address = s.address != NULL ? s.address : "127.0.0.1:26379";
    enum outcome outcome = NO_ANSWER;
    if (dial(&s) && log_in(&s))
        outcome = status ? run_status(&s, json) : run_call(&s, (const char *const *)argv + i);
    if (s.fd >= 0)
        close(s.fd);
    buf_free(&s.in);
    buf_free(&s.password);
    return (int)outcome;
}
