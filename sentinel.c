/* The program: options, start-up, the loop and shutting down. */
#include "cli.h"
#include "client.h"
#include "event.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#define group group_entry /* libc has a struct group too */
#include <grp.h>
#undef group

/* Descriptors kept from sockets: for the log, saves, look-ups and the standard three. */
enum { FILES_RESERVED = 48, FILES_MAX = 1 << 20 };

static const char USAGE[] =
    "usage: sentinel [FILE] [--DIRECTIVE VALUE...]...\n"
    "       sentinel -t [FILE] [--DIRECTIVE VALUE...]...\n" CLI_USAGE
    "       sentinel --help | --version\n"
    "\n"
    "Watches Redis or Valkey masters and replaces them when they fail. With -t, only checks the\n"
    "configuration. Any directive of the file can be given as an option:\n"
    "\n"
    "    sentinel --port 26379 --sentinel monitor mymaster 127.0.0.1 6379 2\n"
    "\n"
    "See sentinel(8), sentinel.conf(5) and sentinel(7).\n";

struct program {
    struct sentinel sentinel;
    const char *path;
    struct buf options;
    bool check_only;
    uid_t uid;
    gid_t gid;
    char source_ip[IP_SIZE];
    char syslog_ident[64]; /* libc keeps the pointer */
    int wake_fd;
    int parent_fd; /* where the process that we forked from waits, or -1 */
    bool made_pidfile, made_socket;
};

/* Reports a failure to start. */
PRINTF(1, 2) static bool refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("sentinel: ", stderr);
    vfprintf(stderr, format, args);
    fputs("\n", stderr);
    va_end(args);
    return false;
}

static bool is_option(const char *word)
{
    return word != NULL && str_starts(str_of(word), "--");
}

/* Turns each option into a line of configuration. A bare --sentinel is accepted anywhere. */
static bool parse_arguments(struct program *p, char **argv)
{
    for (; *argv != NULL; argv++) {
        const bool mode = strcmp(*argv, "--sentinel") == 0;
        if (mode &&
            (argv[1] == NULL || is_option(argv[1]) || argv[2] == NULL || is_option(argv[2])))
            continue;
        if (strcmp(*argv, "-t") == 0) {
            p->check_only = true;
        } else if (is_option(*argv)) {
            buf_printf(&p->options, "%s", *argv + 2);
            /* The first word is a value even if it starts with dashes. */
            for (bool first = strchr(*argv, ' ') == NULL;
                 argv[1] != NULL && (first || (!is_option(argv[1]) && strcmp(argv[1], "-t") != 0));
                 first = false)
                buf_add_word(&p->options, str_of(*++argv));
            buf_put(&p->options, "\n");
        } else if (p->path == NULL && **argv != '-') {
            p->path = *argv;
        } else {
            return refuse("unexpected argument '%s'; see --help", *argv);
        }
    }
    return p->path != NULL || p->options.size > 0 || refuse("no configuration; see --help");
}

/* USER[:GROUP], by name or number. A number needs no entry in the user database. */
static bool find_user(struct program *p, const char *spec)
{
    struct str rest = str_of(spec);
    char *name = must_copy(str_cut(&rest, ':'));
    int64_t uid = -1, gid = -1;
    const bool numeric = str_to_int(str_of(name), 0, UINT32_MAX - 1, &uid);
    const struct passwd *user = numeric ? getpwuid((uid_t)uid) : getpwnam(name);
    free(name);
    if (user == NULL && !numeric)
        return refuse("run-as %s: no such user", spec);
    p->uid = user != NULL ? user->pw_uid : (uid_t)uid;
    p->gid = user != NULL ? user->pw_gid : (gid_t)uid;
    if (rest.size == 0)
        return true;
    const struct group_entry *group = NULL;
    if (!str_to_int(rest, 0, UINT32_MAX - 1, &gid) && (group = getgrnam(rest.data)) == NULL)
        return refuse("run-as %s: no such group", spec);
    p->gid = group != NULL ? group->gr_gid : (gid_t)gid;
    return true;
}

static bool load(struct program *p)
{
    const struct settings *settings = &p->sentinel.settings;
    char folder[PATH_MAX];
    struct buf errors = {0};
    const struct config_source source = {p->path, getcwd(folder, sizeof(folder)),
                                         buf_str(&p->options)};
    bool good = config_load(&p->sentinel, &source, &errors);
    fputs(buf_str(&errors).data, stderr);
    buf_free(&errors);
    if (settings->dir != NULL && chdir(settings->dir) != 0)
        good = refuse("dir %s: %s", settings->dir, strerror(errno));
    if (good && settings->port == 0 && settings->unixsocket == NULL)
        good = refuse("port is 0 and there is no unixsocket, so nobody could connect");
    if (good && settings->port != 0 && settings->port == settings->metrics_port)
        good = refuse("metrics-port must differ from port");
    return (settings->run_as == NULL || find_user(p, settings->run_as)) && good;
}

static bool refuse_state(const struct sentinel *s, const char *trouble)
{
    return refuse("%s\nThe state file and its folder must be writable. To keep the configuration "
                  "read-only, %s 'sentinel state-config-file PATH' with a writable PATH.",
                  trouble, s->settings.state_file != NULL ? "give" : "add");
}

static bool lock_state(struct sentinel *s)
{
    const char *path = config_state_path(s);
    if (os_lock(s->os, path))
        return config_state_current(s) || refuse("%s changed while we were starting", path);
    if (errno == EWOULDBLOCK)
        return refuse("%s is in use by another sentinel", path);
    char trouble[PATH_MAX + 100];
    snprintf(trouble, sizeof(trouble), "cannot save %s: %s", path, strerror(errno));
    return refuse_state(s, trouble);
}

/* The parent stays until we are ready, so that its exit status tells whether we started. */
static bool daemonize(struct program *p)
{
    int ends[2];
    char byte;
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        return refuse("cannot daemonize: %s", strerror(errno));
    close(ends[child > 0]);
    if (child > 0)
        _exit(read(ends[0], &byte, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    p->parent_fd = ends[1];
    setsid();
    return true;
}

static bool open_log(struct program *p)
{
    struct sentinel *s = &p->sentinel;
    const struct settings *settings = &s->settings;
    const int local = settings->syslog_facility - 1;
    snprintf(p->syslog_ident, sizeof(p->syslog_ident), "%s",
             settings->syslog_ident != NULL ? settings->syslog_ident : "redis");
    if (settings->syslog)
        openlog(p->syslog_ident, LOG_PID | LOG_NDELAY,
                local < 0 ? LOG_USER : LOG_LOCAL0 + local * (LOG_LOCAL1 - LOG_LOCAL0));
    return os_open_log(s->os, settings->logfile, settings->syslog) ||
           refuse("logfile %s: %s", settings->logfile, strerror(errno));
}

/* Raises the descriptor limit, and returns how many of them can be sockets. */
static int64_t claim_sockets(struct sentinel *s)
{
    struct rlimit limit;
    const struct node *n;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max < FILES_MAX ? limit.rlim_max : FILES_MAX;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);

    /* Two links to each server, expecting two replicas of a master that has none yet. */
    int64_t wanted = FILES_RESERVED + MEMBERS_MAX + s->settings.maxclients;
    for (size_t i = 0; i < s->group_count; i++) {
        int64_t servers = 0;
        EACH (n, s->groups[i]->nodes)
            servers++;
        wanted += 2 * (servers > 1 ? servers : 3);
    }
    if ((int64_t)limit.rlim_cur < wanted)
        event_log(s, LOG_LEVEL_WARNING,
                  "the descriptor limit of %lld is too low: these masters and maxclients %lld need "
                  "%lld; raise it (ulimit -n) or lower maxclients",
                  (long long)limit.rlim_cur, (long long)s->settings.maxclients, (long long)wanted);
    return (int64_t)limit.rlim_cur - least(FILES_RESERVED, (int64_t)limit.rlim_cur / 3);
}

/* For our own addresses, before the loop starts. */
static bool resolve_now(const char *host, char ip[IP_SIZE])
{
    if (strcmp(host, "*") == 0 || strcmp(host, "::*") == 0)
        host = host[0] == '*' ? "0.0.0.0" : "::";
    const bool known = str_to_ip(str_of(host), ip) || os_resolve_now(host, ip);
    errno = EADDRNOTAVAIL;
    return known;
}

/* As with stock, an address after a dash may be missing, and so may a whole address family. */
static bool listen_on(struct sentinel *s, int64_t port, conn_handler *handler)
{
    struct words hosts = {0};
    bool good = true, any = false;
    words_split(&hosts, str_of(s->settings.bind != NULL ? s->settings.bind : "* -::*"));
    for (size_t i = 0; i < hosts.count && good && port != 0; i++) {
        const bool optional = hosts.word[i].data[0] == '-';
        const char *host = hosts.word[i].data + optional;
        char ip[IP_SIZE];
        if (resolve_now(host, ip) && net_listen(s->net, ip, (uint16_t)port, handler, s))
            any = true;
        else if (errno != EAFNOSUPPORT && !(optional && errno == EADDRNOTAVAIL))
            good = refuse("cannot listen on %s port %d: %s", host, (int)port, strerror(errno));
    }
    if (good && !any && port != 0 && hosts.count > 0)
        good = refuse("none of the bind addresses is available");
    words_free(&hosts);
    return good;
}

static bool open_sockets(struct program *p)
{
    struct sentinel *s = &p->sentinel;
    const struct settings *settings = &s->settings;
    if (settings->source_ip != NULL && !resolve_now(settings->source_ip, p->source_ip))
        return refuse("bind-source-addr %s: no such host", settings->source_ip);
    s->net = net_create(&(struct net_options){
        .os = s->os,
        .source_ip = settings->source_ip != NULL ? p->source_ip : NULL,
        .backlog = (int)settings->backlog,
        .keepalive_s = (int)settings->keepalive_s,
        .sockets_max = claim_sockets(s),
        .wake_fd = p->wake_fd,
    });
    if (!listen_on(s, settings->port, client_accept) ||
        !listen_on(s, settings->metrics_port, client_accept_http))
        return false;
    if (settings->unixsocket == NULL)
        return true;
    p->made_socket = net_listen_unix(s->net, settings->unixsocket,
                                     (unsigned)settings->unixsocket_mode, client_accept, s);
    return p->made_socket || refuse("unixsocket %s: %s", settings->unixsocket, strerror(errno));
}

static void write_pidfile(struct program *p)
{
    const char *path = p->sentinel.settings.pidfile;
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    p->made_pidfile = fd >= 0 && dprintf(fd, "%d\n", (int)getpid()) > 0;
    if (!p->made_pidfile)
        event_log(&p->sentinel, LOG_LEVEL_WARNING, "pidfile %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
}

static bool drop_root(const struct program *p)
{
    const struct settings *settings = &p->sentinel.settings;
    if (settings->run_as == NULL || (geteuid() == p->uid && getegid() == p->gid))
        return true;
    return ((!p->made_socket || lchown(settings->unixsocket, p->uid, p->gid) == 0) &&
            setgroups(1, &p->gid) == 0 && setgid(p->gid) == 0 && setuid(p->uid) == 0) ||
           refuse("run-as %s: %s", settings->run_as, strerror(errno));
}

static void dispatch(struct sentinel *s)
{
    const unsigned signals = os_dispatch(s->os);
    s->stopping |= (signals & OS_STOP) != 0;
    if (signals & OS_RELOAD) {
        sentinel_tick(s);
        event_log(s, LOG_LEVEL_WARNING, "SIGHUP: reopening the log and reading password files");
        config_reload(s);
    }
}

/* Nobody hears our id before it is on disk. */
static bool save_first(struct program *p)
{
    struct sentinel *s = &p->sentinel;
    const uint64_t ticket = config_start(s);
    config_step(s);
    while (config_save_stats(s).count == 0 && !s->stopping) {
        poll(&(struct pollfd){.fd = p->wake_fd, .events = POLLIN}, 1, -1);
        dispatch(s);
    }
    return config_saved(s, ticket) != SAVE_FAILED || refuse_state(s, config_trouble(s));
}

static void notify_systemd(const char *path, const char *message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t size = strlen(path);
    if (size >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, path, size);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (fd < 0)
        return;
    sendto(fd, message, strlen(message), MSG_DONTWAIT, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    close(fd);
}

static void signal_ready(int fd)
{
    if (fd >= 0) {
        dprintf(fd, "\n");
        close(fd);
    }
}

static void announce_ready(struct program *p)
{
    struct sentinel *s = &p->sentinel;
    const char *manager = getenv("NOTIFY_SOCKET");
    event_log(s, LOG_LEVEL_NOTICE, "Ready to accept connections on port %d", (int)s->settings.port);
    if (manager != NULL)
        notify_systemd(manager, "READY=1\n");
    signal_ready((int)s->settings.ready_fd);
    const int nowhere = p->parent_fd >= 0 ? open("/dev/null", O_RDWR) : -1;
    if (nowhere >= 0) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(nowhere, fd);
        close(nowhere);
    }
    signal_ready(p->parent_fd);
}

static bool start(struct program *p)
{
    struct sentinel *s = &p->sentinel;
    const struct settings *settings = &s->settings;
    const bool supervised = settings->supervisor == SUPERVISOR_AUTO
                                ? getenv("NOTIFY_SOCKET") != NULL
                                : settings->supervisor != SUPERVISOR_NONE;
    /* Our own descriptors all close on exec, and an inherited one cannot. */
    if (settings->ready_fd >= 0 && fcntl((int)settings->ready_fd, F_GETFD) != 0)
        return refuse("ready-fd %d is not open", (int)settings->ready_fd);
    if (!lock_state(s) || (settings->daemonize && !supervised && !daemonize(p)) || !open_log(p))
        return false;
    p->wake_fd = os_listen(s->os);
    event_log(s, LOG_LEVEL_NOTICE, "sentinel %s is starting; its state is in %s", SENTINEL_VERSION,
              config_state_path(s));
    if (!open_sockets(p))
        return false;
    if (settings->pidfile != NULL)
        write_pidfile(p);
    if (!drop_root(p) || !save_first(p))
        return false;
    announce_ready(p);
    return true;
}

/* Runs until we are told to stop and have saved. True if that save succeeded. */
static bool serve(struct sentinel *s)
{
    for (uint64_t last_save = 0;;) {
        const int64_t until_us = sentinel_step(s);
        if (s->stopping && last_save == 0) {
            event_log(s, LOG_LEVEL_WARNING, "saving and shutting down");
            last_save = config_save(s, HASTE_URGENT);
            continue;
        }
        if (last_save != 0 && config_saved(s, last_save) != SAVE_PENDING)
            return config_saved(s, last_save) == SAVE_DONE;
        if (net_wait(s->net, os_flush(s->os, until_us)))
            dispatch(s);
    }
}

static bool run(struct program *p, char **arguments)
{
    if (!parse_arguments(p, arguments) || !load(p))
        return false;
    if (p->check_only)
        return printf("%s: OK\n", p->path != NULL ? p->path : "command line") > 0;
    return start(p) && serve(&p->sentinel);
}

static bool is_flag(const char *word, const char *brief, const char *full)
{
    return strcmp(word, brief) == 0 || strcmp(word, full) == 0;
}

int main(int argc, char *argv[])
{
    if (argc < 2 || is_flag(argv[1], "-h", "--help"))
        return fputs(USAGE, argc < 2 ? stderr : stdout) < 0 || argc < 2;
    if (is_flag(argv[1], "-v", "--version"))
        return puts("sentinel " SENTINEL_VERSION) < 0;
    if (is_flag(argv[1], "status", "call"))
        return cli_main(argc - 1, argv + 1);

    /* The log must not end up in whatever would take the place of a closed standard descriptor. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_RDONLY) < 0)
            return EXIT_FAILURE;
    struct os *os = os_create();
    if (os == NULL)
        return !refuse("cannot start: %s", strerror(errno));
    struct program p = {.parent_fd = -1};
    sentinel_init(&p.sentinel, os, NULL);
    const bool good = run(&p, argv + 1);

    struct net *net = p.sentinel.net;
    if (p.made_pidfile)
        unlink(p.sentinel.settings.pidfile);
    if (p.made_socket)
        unlink(p.sentinel.settings.unixsocket);
    sentinel_free(&p.sentinel);
    if (net != NULL)
        net_destroy(net);
    os_destroy(os);
    buf_free(&p.options);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
