#define _GNU_SOURCE /* close_range */
#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PORT_FIRST = 10000, BLOCK_PORTS = 16, BLOCKS = 1000, CANNOT_RUN = 127, SIGNALLED = 128 };

struct child {
    pid_t pid;
    char name[NAME_MAX], out_path[PATH_MAX], err_path[PATH_MAX];
};

/* Links are not followed: the name that a server is started under decides what it is. */
static const char *absolute(const char *path)
{
    char here[PATH_MAX];
    if (*path == '/' || !strchr(path, '/') || !getcwd(here, sizeof here))
        return path;
    return textf("%s/%s", here, path);
}

const char *our_program(void)
{
    return absolute(env_or("SENTINEL", "./sentinel"));
}

const char *server_program(void)
{
    return absolute(env_or("REDIS_SERVER", "build/bin/redis-server"));
}

const char *stock_program(void)
{
    return absolute(env_or("STOCK_SENTINEL", server_program()));
}

const char *flavour_program(const char *flavour)
{
    if (text_is(flavour, "system"))
        return server_program();
    const char *cache = env_or("XDG_CACHE_HOME", textf("%s/.cache", env_or("HOME", "")));
    const char *path = textf("%s/sentinel-test/%s/bin/%s-server", cache, flavour,
                             text_has(flavour, "valkey") ? "valkey" : "redis");
    return access(path, X_OK) == 0 ? path : NULL;
}

static bool redirect(int fd, const char *path, int flags)
{
    const int opened = open(path, flags, 0644);
    return opened != -1 && dup2(opened, fd) != -1;
}

pid_t process_start(const char *const argv[], int host, const char *out_path, const char *err_path)
{
    const int appending = O_WRONLY | O_CREAT | O_APPEND;
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == -1)
        harness_fail("cannot start %s: %s", argv[0], strerror(errno));
    if (pid > 0)
        return pid;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && host_enter(host) &&
        redirect(STDIN_FILENO, "/dev/null", O_RDONLY) &&
        redirect(STDOUT_FILENO, out_path, appending) &&
        redirect(STDERR_FILENO, err_path, appending)) {
        close_range(STDERR_FILENO + 1, UINT_MAX, 0);
        execvp(argv[0], (char *const *)argv);
    }
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(CANNOT_RUN);
}

bool process_ended(pid_t pid, int *status)
{
    int raw = 0;
    if (waitpid(pid, &raw, WNOHANG) == 0)
        return false;
    *status = WIFSIGNALED(raw) ? SIGNALLED + WTERMSIG(raw) : WEXITSTATUS(raw);
    return true;
}

void process_check_output(const char *name, const char *output)
{
    const char *const signs[] = {"ERROR: AddressSanitizer", "ERROR: LeakSanitizer",
                                 "WARNING: ThreadSanitizer", ": runtime error: "};
    for (int i = 0; i < COUNT_OF(signs); i++) {
        const char *report = strstr(output, signs[i]);
        if (report)
            harness_fail("a sanitizer reported on %s: %s", name, report);
    }
}

double process_cpu_ms(pid_t pid)
{
    clockid_t clock = 0;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) == -1)
        harness_fail("cannot read the processor time of process %d", (int)pid);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

int64_t process_resident_kb(pid_t pid)
{
    return text_number(info_field(file_text(textf("/proc/%d/status", (int)pid)), "VmRSS"));
}

static void child_discard(void *object)
{
    struct child *child = object;
    kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    process_check_output(child->name, file_text(child->err_path));
    free(child);
}

struct child *child_start(const char *const argv[])
{
    static int started;
    struct child *child = must_calloc(sizeof *child);
    const char *stem = textf("%s/child%d", harness_folder(), started++);
    snprintf(child->name, sizeof child->name, "%s", argv[0]);
    snprintf(child->out_path, sizeof child->out_path, "%s-out.log", stem);
    snprintf(child->err_path, sizeof child->err_path, "%s-err.log", stem);
    child->pid = process_start(argv, 0, child->out_path, child->err_path);
    harness_defer(child_discard, child);
    return child;
}

pid_t child_pid(const struct child *child)
{
    return child->pid;
}

const char *child_output(const struct child *child)
{
    return file_text(child->out_path);
}

struct outcome child_await(struct child *child)
{
    struct outcome outcome = {0};
    /* Sleeping until the very moment of the exit lets the benchmark time short programs. */
    struct pollfd ended = {(int)syscall(SYS_pidfd_open, child->pid, 0), POLLIN, 0};
    if (ended.fd != -1) {
        poll(&ended, 1, AWAIT_LIMIT_MS);
        close(ended.fd);
    }
    WHILE_NOT (AWAIT_LIMIT_MS, process_ended(child->pid, &outcome.status))
        harness_fail("%s did not end", child->name);
    outcome.out = file_text(child->out_path);
    outcome.err = file_text(child->err_path);
    harness_cancel(child);
    process_check_output(child->name, outcome.out);
    process_check_output(child->name, outcome.err);
    free(child);
    return outcome;
}

struct outcome run(const char *const argv[])
{
    return child_await(child_start(argv));
}

struct outcome run_shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *script = vtextf(format, arguments);
    va_end(arguments);
    return run(ARGV("sh", "-c", script));
}

static volatile sig_atomic_t attempt_pid, interruption;

static void interrupt_attempt(int signal_number)
{
    interruption = signal_number;
    if (attempt_pid > 0)
        kill(attempt_pid, SIGKILL);
}

static void on_interruption(void (*handler)(int signal_number))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

enum attempt_result attempt(void (*work)(const void *argument), const void *argument)
{
    harness_folder();
    fflush(stdout);
    const pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(argument);
        harness_finish();
        fflush(stdout);
        _exit(0);
    }
    attempt_pid = pid;
    on_interruption(interrupt_attempt);
    int raw = 0;
    if (pid == -1 || waitpid(pid, &raw, 0) == -1)
        harness_fail("cannot run a process: %s", strerror(errno));
    attempt_pid = 0;
    const char *skipped = harness_skip_reason();
    harness_remove_folder();
    on_interruption(SIG_DFL);
    if (interruption)
        raise(interruption);
    if (skipped) {
        printf("skipped: %s\n", skipped);
        return ATTEMPT_SKIPPED;
    }
    return raw == 0 ? ATTEMPT_DONE : ATTEMPT_FAILED;
}

/* The lock is a name in the abstract socket namespace, which the kernel frees when we exit. */
static bool lock_block(int block)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "sentinel-test-ports-%d", block);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&name, sizeof name) == 0)
        return true;
    close(fd);
    return false;
}

static bool port_is_free(int port)
{
    const struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool bound = bind(fd, (const struct sockaddr *)&any, sizeof any) == 0;
    close(fd);
    return bound;
}

int port_reserve(void)
{
    static int next, end, tried;
    for (;;) {
        while (next < end)
            if (port_is_free(next++))
                return next - 1;
        if (tried == BLOCKS)
            harness_fail("no port is free");
        const int block = (getpid() % BLOCKS * 7 + tried++) % BLOCKS;
        if (lock_block(block)) {
            next = PORT_FIRST + block * BLOCK_PORTS;
            end = next + BLOCK_PORTS;
        }
    }
}
