/* Living under an init system: signals, readiness, locks, logs and privileges. */
#include "harness.h"
#include "suites.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

/* A sentinel that has not started, and whose master never will. */
static struct node *lone(void)
{
    return CLUSTER_NEW(.sentinels = 1, .replicas = NONE)->sentinel[0];
}

static const char *beside(const struct node *node, const char *name)
{
    return textf("%s/%s", node->folder, name);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static int open_mailbox(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    ck_assert(bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
    return fd;
}

/* Starts it through the shell, as "$@". */
static void start_by(struct node *s, const char *script)
{
    node_spawn(s, ARGV("sh", "-c", script, "sh", s->program, s->config));
}

TEST(help_and_version_succeed_and_a_bad_command_line_does_not)
{
    struct outcome outcome = run(ARGV(our_program(), "--help"));
    ck_assert(outcome.status == 0 && text_has(outcome.out, "usage: sentinel"));
    outcome = run(ARGV(our_program(), "--version"));
    ck_assert(outcome.status == 0 && text_has(outcome.out, "sentinel " SENTINEL_VERSION));
    outcome = run(ARGV(our_program()));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "usage: sentinel"));
    outcome = run(ARGV(our_program(), "-x"));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "'-x'"));
    outcome = run(ARGV(our_program(), "/no/such.conf"));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "/no/such.conf: No such file"));
}

TEST_EACH(stopping_saves_cleans_up_and_exits_with_zero, 3)
{
    struct node *s = lone();
    node_configure(s, "pidfile pid\nunixsocket socket\nunixsocketperm 660");
    node_start(s);
    struct stat file;
    ck_assert_int_eq(text_number(file_text(beside(s, "pid"))), s->pid);
    ck_assert(stat(beside(s, "socket"), &file) == 0 && (file.st_mode & 0777) == 0660);
    ck_assert(unlink(s->config) == 0);
    if (_i == 2)
        ask(s, "SHUTDOWN");
    else
        node_signal(s, _i == 0 ? SIGTERM : SIGINT);
    ck_assert_int_eq(node_await_exit(s), 0);
    ck_assert(text_has(file_text(s->config), "sentinel myid"));
    ck_assert(!exists(beside(s, "pid")) && !exists(beside(s, "socket")));
}

TEST(two_processes_cannot_share_a_state_file)
{
    struct node *s = lone();
    node_configure(s, "pidfile pid");
    node_start(s);
    ck_assert(symlink(s->config, beside(s, "link")) == 0);
    for (int i = 0; i < 4; i++) {
        const struct outcome second = run(ARGV(s->program, i % 2 ? s->config : beside(s, "link"),
                                               "--port", textf("%d", port_reserve())));
        ck_assert(second.status == 1 && text_has(second.err, "in use by another sentinel"));
        must(s, "SENTINEL FLUSHCONFIG");
    }
    ck_assert_int_eq(text_number(file_text(beside(s, "pid"))), s->pid);
    node_restart(s);
}

TEST(a_port_in_use_is_an_error_and_a_missing_optional_address_is_not)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 2, .replicas = NONE);
    const struct node *other = c->sentinel[1];
    node_configure(c->sentinel[0], "bind -192.0.2.1 localhost");
    node_start(c->sentinel[0]);
    struct outcome outcome =
        run(ARGV(other->program, other->config, "--port", textf("%d", c->sentinel[0]->port)));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "cannot listen on"));
    outcome = run(ARGV(other->program, other->config, "--bind", "192.0.2.1", other->address));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "cannot listen on 192.0.2.1"));
}

TEST(sighup_reopens_the_log_and_rereads_password_files)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = NONE, .server_password = "right1");
    struct node *s = c->sentinel[0];
    node_configure(s, "logfile log\nrequirepass-file own\nsentinel auth-pass-file " MASTER " its");
    file_put(beside(s, "own"), "first2\n");
    file_put(beside(s, "its"), "wrong3\n");
    s->password = "first2";
    cluster_start_servers(c);
    node_start(s);
    AWAIT(text_has(file_text(beside(s, "log")), "WRONGPASS"));
    ck_assert(rename(beside(s, "log"), beside(s, "log.1")) == 0);
    file_put(beside(s, "own"), "second4\n");
    file_put(beside(s, "its"), "right1");
    node_signal(s, SIGHUP);
    AWAIT(text_has(file_text(beside(s, "log")), "SIGHUP"));
    s->password = "second4";
    AWAIT(text_is(master_field(s, MASTER, "runid"), node_info(c->server[0], "run_id")));
    ck_assert(ask(s, "AUTH first2")->type == REPLY_ERROR);

    ck_assert(unlink(beside(s, "own")) == 0);
    node_signal(s, SIGHUP);
    AWAIT(text_has(file_text(beside(s, "log")), "cannot read the requirepass-file"));
    must(s, "SENTINEL FLUSHCONFIG");
    ck_assert(ask(s, "AUTH first2")->type == REPLY_ERROR);
    ck_assert(!text_has(file_text(s->config), "second4") &&
              !text_has(file_text(s->config), "\nuser"));
}

TEST(a_password_from_a_file_is_not_saved_with_edited_users)
{
    struct node *s = CLUSTER_NEW(.sentinels = 1, .replicas = NONE)->sentinel[0];
    node_configure(s, "requirepass-file own");
    file_put(beside(s, "own"), "first\n");
    s->password = "first";
    node_start(s);
    must(s, "ACL SETUSER default -shutdown");
    node_kill(s);
    file_put(beside(s, "own"), "second\n");
    s->password = "second";
    node_start(s);
    ck_assert(ask(s, "AUTH first")->type == REPLY_ERROR);
    ck_assert(text_has(ask(s, "SHUTDOWN")->text, "NOPERM"));
}

TEST(a_blocked_log_delays_neither_a_failover_nor_the_exit)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = 1);
    struct node *s = c->sentinel[0];
    ck_assert(mkfifo(beside(s, "pipe"), 0600) == 0);
    const int reader = open(beside(s, "pipe"), O_RDONLY | O_NONBLOCK);
    cluster_start_servers(c);
    start_by(s, textf("exec \"$@\" >%s", beside(s, "pipe")));
    node_await_up(s);
    cluster_await_discovery(c);
    const char *options = "";
    for (int i = 0; i < 8; i++)
        options = textf("%s rename-command X %03000d", options, i);
    for (int i = 0; i < 100; i++)
        must(s, "SENTINEL SET " MASTER "%s", options);
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);

    const char *seen = "";
    for (char chunk[65536]; !text_has(seen, "lines were dropped");) {
        ssize_t size;
        AWAIT((size = read(reader, chunk, sizeof(chunk))) > 0);
        seen =
            textf("%s%.*s", seen + (strlen(seen) > 40 ? strlen(seen) - 40 : 0), (int)size, chunk);
    }
    for (int i = 0; i < 10; i++)
        must(s, "SENTINEL SET " MASTER "%s", options);
    ck_assert_int_eq(node_stop(s), 0);
    close(reader);
}

TEST(closed_standard_descriptors_do_no_harm)
{
    struct node *s = lone();
    start_by(s, "exec \"$@\" <&- >&- 2>&-");
    node_await_up(s);
    must(s, "SENTINEL SET " MASTER " quorum 2");
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert_int_eq(run(ARGV(s->program, "-t", s->config)).status, 0);
}

TEST(systemd_hears_that_we_are_ready_and_we_do_not_fork)
{
    struct node *s = lone();
    const int fd = open_mailbox(beside(s, "notify"));
    char message[64] = "";
    node_configure(s, "daemonize yes\nsupervised auto");
    start_by(s, textf("NOTIFY_SOCKET=%s exec \"$@\"", beside(s, "notify")));
    AWAIT(recv(fd, message, sizeof(message) - 1, MSG_DONTWAIT) > 0);
    ck_assert(text_has(message, "READY=1") && text_has(file_text(s->config), "myid"));
    ck_assert_int_eq(node_info_number(s, "process_id"), s->pid);
    close(fd);
}

TEST(s6_gets_a_newline_once_we_are_ready)
{
    struct node *s = lone();
    node_configure(s, "ready-fd 3");
    const struct outcome outcome = run(ARGV(s->program, s->config));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "ready-fd 3 is not open"));
    start_by(s, textf("exec \"$@\" 3>%s", beside(s, "ready")));
    AWAIT(text_is(file_text(beside(s, "ready")), "\n"));
    must(s, "PING");
}

static void kill_by_pidfile(void *path)
{
    const int64_t pid = text_number(file_text(path));
    if (pid > 1)
        kill((pid_t)pid, SIGKILL);
}

TEST(daemonize_returns_once_it_is_known_whether_we_started)
{
    struct node *s = lone();
    char *pidfile = textf("%s/pid", s->folder);
    node_configure(s, "daemonize yes\npidfile pid\nlogfile log");
    harness_defer(kill_by_pidfile, pidfile);
    ck_assert_int_eq(run(ARGV(s->program, s->config, "--bind", "192.0.2.1")).status, 1);
    ck_assert_int_eq(run(ARGV(s->program, s->config)).status, 0);
    ck_assert_int_eq(node_info_number(s, "process_id"), text_number(file_text(pidfile)));
    ck_assert(text_has(run(ARGV(s->program, s->config)).err, "in use by another sentinel"));
    ask(s, "SHUTDOWN");
    AWAIT(!exists(pidfile));
}

TEST(as_process_1_it_reaps_orphans_and_stops_on_sigterm)
{
    if (run(ARGV("unshare", "-Urpf", "true")).status != 0)
        harness_skip("process namespaces are not allowed");
    struct node *s = lone();
    file_put(beside(s, "script"), "#!/bin/sh\n(sleep 0.1; echo $$ >orphan) &\n");
    ck_assert(chmod(beside(s, "script"), 0755) == 0);
    node_configure(s, "sentinel notification-script " MASTER " script");
    /* LeakSanitizer needs a /proc of the same namespace. */
    start_by(s, "ASAN_OPTIONS=detect_leaks=0 exec unshare -Urpf --kill-child \"$@\"");
    node_await_up(s);
    ck_assert_int_eq(node_info_number(s, "process_id"), 1);
    const int64_t pid = text_number(run_shell("pgrep -P %d", (int)s->pid).out);
    ck_assert_int_gt(pid, 1);
    AWAIT(exists(beside(s, "orphan")));
    AWAIT(run_shell("pgrep -P %d", (int)pid).status == 1);
    kill((pid_t)pid, SIGTERM);
    ck_assert_int_eq(node_await_exit(s), 0);
}

TEST(run_as_drops_root_and_then_needs_a_folder_that_the_user_can_write)
{
    struct node *s = lone();
    struct stat file;
    if (geteuid() != 0 || chown(s->folder, 0, 54322) != 0)
        harness_skip("only root can become another user");
    for (char *path = textf("%s", s->folder); strlen(path) >= strlen(harness_folder());
         *strrchr(path, '/') = '\0')
        ck_assert(chmod(path, 0755) == 0);
    node_configure(s, "run-as 54321:54322");
    /* LeakSanitizer cannot inspect a process that has changed its user. */
    const struct outcome outcome =
        run(ARGV("env", "ASAN_OPTIONS=detect_leaks=0", s->program, s->config));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "state-config-file"));
    ck_assert(chmod(s->folder, 0775) == 0);
    start_by(s, "ASAN_OPTIONS=detect_leaks=0 exec \"$@\"");
    node_await_up(s);
    const char *status = file_text(textf("/proc/%d/status", (int)s->pid));
    ck_assert(text_has(status, "Uid:\t54321\t54321\t54321\t54321\n"));
    ck_assert(text_has(status, "Gid:\t54322\t54322\t54322\t54322\n"));
    ck_assert(text_has(status, "Groups:\t54322 \n"));
    must(s, "SENTINEL FLUSHCONFIG");
    ck_assert(stat(s->config, &file) == 0 && file.st_uid == 54321);
    ck_assert(text_has(run(ARGV(s->program, "-t", s->config, "--run-as", "no-one-at-all")).err,
                       "no such user"));
}

TEST(syslog_gets_each_line_with_its_priority)
{
    if (run(ARGV("unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/dev")).status != 0)
        harness_skip("mount namespaces are not allowed");
    struct node *s = lone();
    const int fd = open_mailbox(beside(s, "syslog"));
    char message[512] = "";
    node_configure(s, "syslog-enabled yes\nsyslog-ident watcher\nsyslog-facility local2");
    const char *script =
        textf("mount -t tmpfs none /dev && ln -s %s /dev/log && exec \"$@\"", beside(s, "syslog"));
    node_spawn(s, ARGV("unshare", "-Urm", "sh", "-c", script, "sh", s->program, s->config));
    AWAIT(recv(fd, message, sizeof(message) - 1, MSG_DONTWAIT) > 0 &&
          text_has(message, "+monitor"));
    ck_assert(text_has(message, textf("<%d>", LOG_LOCAL2 | LOG_WARNING)));
    ck_assert(text_has(message, textf("watcher[%d]: +monitor master", (int)s->pid)));
    close(fd);
}

TEST(the_descriptor_limit_is_raised_and_reported_if_still_too_low)
{
    struct node *s = lone();
    start_by(s, "ulimit -Sn 64 && ulimit -Hn 300 && exec \"$@\"");
    node_await_log(s, "the descriptor limit of 300 is too low");
    node_await_up(s);
}

TEST(ignored_directives_get_one_notice_and_the_log_level_is_obeyed)
{
    struct node *s = lone();
    node_configure(s, "acllog-max-len 128\nsave \"\"");
    node_start(s);
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert_int_eq(text_count(node_log(s), "acllog-max-len save\n"), 1);
    node_configure(s, "loglevel warning");
    node_start(s);
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert_int_eq(text_count(node_log(s), "acllog-max-len"), 1);
    ck_assert_int_eq(text_count(node_log(s), "+monitor master " MASTER), 2);
}
