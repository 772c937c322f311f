/* Slow work is a job on a short-lived thread, which touches nothing but the job and then writes its
 * address to a pipe. Signals write a null address to the same pipe. */
#include "os.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

enum {
    LOOKUPS_MAX = 16,
    STACK_BYTES = 256 << 10,
    LOG_BYTES_MAX = 1 << 20,
    FILE_BYTES_MAX = 256 << 20,
    LOG_DELAY_US = 3000,
    LOG_DRAIN_MS = 1000,
    CHILD_ENDED = 4,
};

static const char LEVEL_MARKS[] = ".-*#";

struct os_job {
    struct os_job *next;
    struct os *os;
    int (*work)(struct os_job *job); /* returns 0 or an errno */
    os_done *done;
    void *owner;
    char *name;
    struct buf content;
    char ip[IP_SIZE];
    int error;
    int spent_fd; /* closed after the report, since freeing a file's blocks can be slow */
    pid_t pid;
};

struct os {
    int pipe[2];
    int lookups; /* among those running */
    struct os_job *running, *waiting, **waiting_tail, *children;
    int lock_fd; /* a running save has the use of this, */
    int log_fd;  /* and a running log job of these three */
    char *log_path;
    bool to_syslog;
    bool logging;
    struct buf log;
    int64_t logged_us; /* of its first line */
    int64_t dropped;
    pid_t pid;
};

extern char **environ;
static atomic_uint signalled;
static struct os *_Atomic listener;

static int64_t clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t os_now_us(struct os *os)
{
    (void)os;
    return clock_us(CLOCK_MONOTONIC);
}

int64_t os_wall_ms(struct os *os)
{
    (void)os;
    return clock_us(CLOCK_REALTIME) / 1000;
}

uint64_t os_random(struct os *os)
{
    uint64_t number;
    (void)os;
    if (getentropy(&number, sizeof(number)) != 0)
        abort();
    return number;
}

static int64_t timeval_us(struct timeval time)
{
    return (int64_t)time.tv_sec * 1000000 + time.tv_usec;
}

struct os_facts os_facts(struct os *os)
{
    struct rusage self, children;
    struct utsname names;
    (void)os;
    getrusage(RUSAGE_SELF, &self);
    getrusage(RUSAGE_CHILDREN, &children);
    uname(&names);
    struct os_facts facts = {getpid(),
                             timeval_us(self.ru_utime),
                             timeval_us(self.ru_stime),
                             timeval_us(children.ru_utime),
                             timeval_us(children.ru_stime),
                             ""};
    snprintf(facts.system, sizeof(facts.system), "%.64s %.64s %.64s", names.sysname, names.release,
             names.machine);
    return facts;
}

void os_crash(struct os *os)
{
    os_destroy(os);
    _exit(99);
}

int os_read_file(struct os *os, const char *path, struct buf *out)
{
    char chunk[4096];
    ssize_t size;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    (void)os;
    if (fd < 0)
        return errno;
    while ((size = read(fd, chunk, sizeof(chunk))) > 0 && out->size < FILE_BYTES_MAX)
        buf_add(out, (struct str){chunk, (size_t)size});
    const int error = size < 0 ? errno : size > 0 ? EFBIG : 0;
    close(fd);
    return error;
}

/* glob() would add a twelfth to the static program. */
void os_match_files(struct os *os, const char *pattern, struct buf *out)
{
    const char *slash = strrchr(pattern, '/'), *wanted = slash != NULL ? slash + 1 : pattern;
    char *folder = must_copy((struct str){pattern, (size_t)(wanted - pattern)});
    struct dirent **entries = NULL;
    const int count = scandir(slash != NULL ? folder : ".", &entries, NULL, alphasort);
    (void)os;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (name[0] != '.' && glob_match(str_of(wanted), str_of(name), false))
            buf_printf(out, "%s%s%c", folder, name, '\0');
        free(entries[i]);
    }
    free(entries);
    free(folder);
}

bool os_can_execute(struct os *os, const char *path)
{
    struct stat file;
    (void)os;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

static bool write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

/* ---- Jobs ---- */

static struct os_job *job_new(struct os *os, int (*work)(struct os_job *), const char *name,
                              os_done *done, void *owner)
{
    struct os_job *job = must_alloc(sizeof(*job));
    *job = (struct os_job){.os = os, .work = work, .done = done, .owner = owner, .spent_fd = -1};
    job->name = must_copy(str_of(name));
    return job;
}

static void job_free(struct os_job *job)
{
    free(job->name);
    buf_free(&job->content);
    free(job);
}

static void *job_run(void *argument)
{
    struct os_job *job = argument;
    job->error = job->work(job);
    const int spent_fd = job->spent_fd;
    write_all(job->os->pipe[1], &job, sizeof(job));
    if (spent_fd >= 0)
        close(spent_fd);
    return NULL;
}

static void job_start(struct os_job *job)
{
    pthread_attr_t attributes;
    pthread_t thread;
    job->next = job->os->running;
    job->os->running = job;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    const int error = pthread_create(&thread, &attributes, job_run, job);
    pthread_attr_destroy(&attributes);
    if (error != 0) {
        job->error = error;
        write_all(job->os->pipe[1], &job, sizeof(job));
    }
}

void os_cancel(struct os_job *job)
{
    job->done = NULL;
}

/* ---- Saving ---- */

bool os_lock(struct os *os, const char *path)
{
    struct stat opened, named;
    os->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (os->lock_fd < 0 || flock(os->lock_fd, LOCK_EX | LOCK_NB) != 0 ||
        fstat(os->lock_fd, &opened) != 0 || stat(path, &named) != 0)
        return false;
    /* If the name has moved on, another sentinel has just saved. A device must not be replaced. */
    errno = S_ISREG(named.st_mode) ? EWOULDBLOCK : EINVAL;
    return opened.st_ino == named.st_ino && S_ISREG(named.st_mode);
}

static bool copy_access(int fd, const char *path)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return errno == ENOENT;
    /* Only root can give a file away, and a different group gets no more than everyone had. Some
     * file systems have no modes. */
    if (fchown(fd, old.st_uid, old.st_gid) != 0 && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        old.st_mode &= ~(mode_t)S_IRWXG | (old.st_mode & S_IRWXO) << 3;
    return fchmod(fd, old.st_mode & 0777) == 0 || errno == EPERM || errno == ENOTSUP;
}

static int sync_folder(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash != NULL)
        slash[1] = '\0';
    const int fd = open(slash != NULL ? path : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int error = fd >= 0 && fsync(fd) == 0 ? 0 : errno;
    if (fd >= 0)
        close(fd);
    return error;
}

/* The new file is locked before it takes the name, so the name is never without a lock. */
static int save_work(struct os_job *job)
{
    char path[PATH_MAX], draft[PATH_MAX + 8];
    if (realpath(job->name, path) == NULL)
        snprintf(path, sizeof(path), "%s", job->name);
    snprintf(draft, sizeof(draft), "%s.tmp", path);
    unlink(draft);
    const int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    job->spent_fd = fd;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 || !copy_access(fd, path) ||
        !write_all(fd, job->content.data, job->content.size) || fsync(fd) != 0 ||
        rename(draft, path) != 0) {
        const int error = errno;
        unlink(draft);
        return error;
    }
    job->spent_fd = job->os->lock_fd;
    job->os->lock_fd = fd;
    return sync_folder(path);
}

void os_save(struct os *os, const char *path, struct buf *content, os_done *done, void *owner)
{
    struct os_job *job = job_new(os, save_work, path, done, owner);
    job->content = *content;
    *content = (struct buf){0};
    job_start(job);
}

/* ---- Names ---- */

bool os_resolve_now(const char *host, char ip[IP_SIZE])
{
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return false;
    /* Servers listen on IPv4 more often than on IPv6. */
    const struct addrinfo *best = found;
    for (const struct addrinfo *a = found; best->ai_family != AF_INET && (a = a->ai_next) != NULL;)
        if (a->ai_family == AF_INET)
            best = a;
    const void *address = best->ai_addr;
    if (best->ai_family == AF_INET)
        address = &((const struct sockaddr_in *)address)->sin_addr;
    else
        address = &((const struct sockaddr_in6 *)address)->sin6_addr;
    inet_ntop(best->ai_family, address, ip, IP_SIZE);
    freeaddrinfo(found);
    return true;
}

static int lookup_work(struct os_job *job)
{
    return os_resolve_now(job->name, job->ip) ? 0 : ENOENT;
}

static void start_lookups(struct os *os)
{
    for (struct os_job *job; os->lookups < LOOKUPS_MAX && (job = os->waiting) != NULL;) {
        if ((os->waiting = job->next) == NULL)
            os->waiting_tail = &os->waiting;
        if (job->done == NULL) {
            job_free(job);
            continue;
        }
        os->lookups++;
        job_start(job);
    }
}

struct os_job *os_resolve(struct os *os, const char *host, os_done *done, void *owner)
{
    struct os_job *job = *os->waiting_tail = job_new(os, lookup_work, host, done, owner);
    os->waiting_tail = &job->next;
    start_lookups(os);
    return job;
}

/* ---- The log ---- */

static int open_log(const char *path)
{
    return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0644);
}

bool os_open_log(struct os *os, const char *path, bool to_syslog)
{
    os->pid = getpid();
    os->to_syslog = to_syslog;
    if (path == NULL)
        return true;
    os->log_path = must_copy(str_of(path));
    os->log_fd = open_log(path);
    return os->log_fd >= 0;
}

void os_log(struct os *os, enum log_level level, struct str line)
{
    if (os->log.size > LOG_BYTES_MAX) {
        os->dropped++;
        return;
    }
    if (os->log.size == 0)
        os->logged_us = os_now_us(os);
    const int64_t wall_ms = os_wall_ms(os);
    const time_t seconds = (time_t)(wall_ms / 1000);
    struct tm local;
    char date[32];
    strftime(date, sizeof(date), "%d %b %Y %H:%M:%S", localtime_r(&seconds, &local));
    buf_printf(&os->log, "%d:X %s.%03d %c %.*s\n", (int)os->pid, date, (int)(wall_ms % 1000),
               LEVEL_MARKS[level], (int)least((int64_t)line.size, 4096), line.data);
}

static int log_work(struct os_job *job)
{
    static const int priorities[] = {LOG_DEBUG, LOG_INFO, LOG_NOTICE, LOG_WARNING};
    struct os *os = job->os;
    const int fd = os->log_path != NULL ? open_log(os->log_path) : -1;
    if (fd >= 0) {
        job->spent_fd = os->log_fd;
        os->log_fd = fd;
    }
    write_all(os->log_fd, job->content.data, job->content.size);
    for (struct str rest = buf_str(&job->content); os->to_syslog && rest.size > 0;) {
        struct str line = str_cut(&rest, '\n');
        for (int words = 0; words < 5; words++) /* the process and the time */
            str_cut(&line, ' ');
        const char mark = str_cut(&line, ' ').data[0];
        syslog(priorities[strchr(LEVEL_MARKS, mark) - LEVEL_MARKS], "%.*s", (int)line.size,
               line.data);
    }
    return 0;
}

static void start_logging(struct os *os)
{
    struct os_job *job = job_new(os, log_work, NULL, NULL, NULL);

    job->content = os->log;
    os->log = (struct buf){0};
    os->logging = true;
    job_start(job);
    if (os->dropped == 0)
        return;
    const struct brief loss =
        brief("the log was blocked: %lld lines were dropped", (long long)os->dropped);
    os_log(os, LOG_LEVEL_WARNING, str_of(loss.text));
    os->dropped = 0;
}

/* Lines wait a moment for more, so that no reply or step of a failover waits for a thread. */
int64_t os_flush(struct os *os, int64_t until_us)
{
    if (os->logging || os->log.size == 0)
        return until_us;
    if (os_now_us(os) < os->logged_us + LOG_DELAY_US)
        return least(until_us, os->logged_us + LOG_DELAY_US);
    start_logging(os);
    return until_us;
}

/* ---- Children and signals ---- */

int64_t os_spawn(struct os *os, char *const argv[], os_done *done, void *owner)
{
    posix_spawnattr_t attributes;
    sigset_t all;
    pid_t pid;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    const int error = posix_spawn(&pid, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    if (error != 0)
        return -error;
    struct os_job *job = job_new(os, NULL, NULL, done, owner);
    job->pid = pid;
    job->next = os->children;
    os->children = job;
    return pid;
}

void os_kill(struct os *os, int64_t pid)
{
    (void)os;
    kill((pid_t)-pid, SIGKILL);
}

/* As process 1 we also inherit children that are not ours. */
static void reap(struct os *os)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct os_job **at = &os->children, *job;
        while ((job = *at) != NULL && job->pid != pid)
            at = &job->next;
        if (job == NULL)
            continue;
        *at = job->next;
        job->done(job->owner, WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status), NULL);
        job_free(job);
    }
}

/* Only the first signal since the last dispatch writes, so the pipe never fills. */
static void on_signal(int number)
{
    const struct os_job *none = NULL;
    const int saved_errno = errno;
    const unsigned bit = number == SIGCHLD ? CHILD_ENDED : number == SIGHUP ? OS_RELOAD : OS_STOP;
    const struct os *os = listener;
    if (atomic_fetch_or(&signalled, bit) == 0 && os != NULL)
        write_all(os->pipe[1], &none, sizeof(none));
    errno = saved_errno;
}

int os_listen(struct os *os)
{
    static const int caught[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigset_t none;
    listener = os;
    for (size_t i = 0; i < COUNT(caught); i++)
        sigaction(caught[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    return os->pipe[0];
}

/* Takes one report from the pipe, if there is any. */
static bool collect(struct os *os, bool deliver)
{
    struct os_job *job;
    if (read(os->pipe[0], &job, sizeof(job)) != (ssize_t)sizeof(job))
        return false;
    if (job == NULL)
        return true;
    UNLINK(struct os_job, os->running, job);
    os->lookups -= job->work == lookup_work;
    os->logging &= job->work != log_work;
    if (deliver && job->done != NULL)
        job->done(job->owner, job->error, job->ip);
    job_free(job);
    return true;
}

unsigned os_dispatch(struct os *os)
{
    while (collect(os, true))
        continue;
    start_lookups(os);
    const unsigned signals = atomic_exchange(&signalled, 0);
    if (signals & CHILD_ENDED)
        reap(os);
    return signals & (OS_STOP | OS_RELOAD);
}

struct os *os_create(void)
{
    int ends[2];
    if (pipe(ends) != 0)
        return NULL;
    struct os *os = must_alloc(sizeof(*os));
    *os = (struct os){.pipe = {ends[0], ends[1]}, .lock_fd = -1, .log_fd = STDOUT_FILENO};
    os->waiting_tail = &os->waiting;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    tzset();
    return os;
}

void os_destroy(struct os *os)
{
    const int64_t until_ms = os_now_us(os) / 1000 + LOG_DRAIN_MS;
    for (int64_t left_ms = LOG_DRAIN_MS; left_ms > 0 && (os->logging || os->log.size > 0);
         left_ms = until_ms - os_now_us(os) / 1000) {
        if (!os->logging)
            start_logging(os);
        poll(&(struct pollfd){.fd = os->pipe[0], .events = POLLIN}, 1, (int)left_ms);
        collect(os, false);
    }
    for (struct os_job *job; (job = os->waiting) != NULL; job_free(job))
        os->waiting = job->next;
    for (struct os_job *job; (job = os->children) != NULL; job_free(job))
        os->children = job->next;
    if (os->running != NULL)
        return; /* threads still use the rest, and the process is about to end */
    listener = NULL;
    close(os->pipe[0]);
    close(os->pipe[1]);
    if (os->lock_fd >= 0)
        close(os->lock_fd);
    buf_free(&os->log);
    free(os->log_path);
    free(os);
}
