/* What is shipped: each build does a failover, and each file in contrib/ is run or checked by its
 * own tool. test/ship_build.sh makes the builds and test/ship_setup.sh fetches the tools. */
#include "harness.h"
#include "suites.h"
#include "support_mounts.h"

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define NOBODY "65534"
#define PREFIX "/opt/my tools"

/* Runs a script that must succeed, and gives its output. */
#define SHELL(...) succeeded(run_shell(__VA_ARGS__))

static const char *succeeded(struct outcome outcome)
{
    ck_assert_msg(outcome.status == 0, "status %d: %.900s%.900s", outcome.status, outcome.out,
                  outcome.err);
    return outcome.out;
}

static const char *static_program(void)
{
    return env_or("STATIC", "sentinel-static");
}

static const char *built(const char *path)
{
    return textf("%s/%s", env_or("SHIP", "build/ship"), path);
}

static const char *tools(void)
{
    return textf("%s/sentinel-test/ship",
                 env_or("XDG_CACHE_HOME", textf("%s/.cache", env_or("HOME", ""))));
}

/* Starts a script that uses the unpacked tools. */
static const char *with_tools(void)
{
    return textf("t='%s'; export PATH=\"$t/usr/bin:$t/bin:$PATH\" LD_LIBRARY_PATH=\"$(find \"$t\" "
                 "-name 'lib*.so*' -printf '%%h\\n' | sort -u | paste -sd:)\";",
                 tools());
}

static void need_root(void)
{
    if (geteuid() != 0)
        harness_skip("only root can change the user and the root folder");
    SHELL("chmod a+x '%s'", harness_folder());
}

/* A process that changes its user or leaves its parent is not ended when a test dies, so a watcher
 * does that. Waits until the node answers. */
static void bind_to_test(const struct node *node)
{
    AWAIT(node_info_number(node, "process_id") > 0);
    const long process = syscall(SYS_pidfd_open, node_info_number(node, "process_id"), 0);
    struct pollfd test = {(int)syscall(SYS_pidfd_open, getpid(), 0), POLLIN, 0};
    ck_assert(process >= 0 && test.fd >= 0);
    if (fork() == 0) {
        setsid();
        poll(&test, 1, -1);
        syscall(SYS_pidfd_send_signal, process, SIGKILL, NULL, 0);
        _exit(0);
    }
}

static void crash_and_lose_nothing(struct cluster *c)
{
    must(c->server[0], "SET k v");
    cluster_await_settled(c, 0);
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    ck_assert_str_eq(must(cluster_await_settled(c, 0), "GET k")->text, "v");
}

/* ---- Builds ---- */

TEST(the_static_build_is_small_and_hardened)
{
    struct stat file;
    ck_assert_int_eq(stat(static_program(), &file), 0);
    ck_assert_int_le(file.st_size, 256 * 1024);
    const char *elf = SHELL("readelf -hldSW '%s' | tr -s ' '", static_program());
    ck_assert(text_has(elf, "GNU_RELRO"));
    ck_assert(!text_has(elf, "INTERP") && !text_has(elf, "NEEDED"));
    ck_assert(text_has(elf, "GNU_STACK") && !text_has(elf, " RWE ") && !text_has(elf, ".symtab"));
    /* libc reads the canary in a few places of its own. */
    if (text_has(elf, "X86-64"))
        ck_assert_int_gt(
            text_number(SHELL("objdump -d '%s' | grep -c 'fs:0x28'", static_program())), 200);
}

TEST(the_static_build_is_reproducible)
{
    SHELL("cmp '%s' '%s'", static_program(), built("tarball/sentinel-static"));
}

static const struct {
    const char *emulator, *path;
} builds[] = {
    {"", "clang/sentinel"},
    {"", "clang-musl/sentinel"},
    {"qemu-aarch64 -L /usr/aarch64-linux-gnu", "aarch64/sentinel"},
    {"qemu-arm -L /usr/arm-linux-gnueabihf", "arm/sentinel"},
    {"", "tarball/root" PREFIX "/bin/sentinel"},
    {"", "clone/root" PREFIX "/bin/sentinel"},
};

TEST_EACH(each_build_fails_over_outside_the_checkout, COUNT_OF(builds))
{
    if (text_has(builds[_i].path, "clone") && access(".git", F_OK) != 0)
        harness_skip("this is not a git checkout");
    const char *wrapper = textf("%s/wrapper", harness_folder());
    file_put(wrapper, "#!/bin/sh\ncd / && exec %s '%s' \"$@\"\n", builds[_i].emulator,
             built(builds[_i].path));
    chmod(wrapper, 0755);
    struct cluster *c = CLUSTER(.our_program = wrapper, .down_after_ms = 5000);
    const char *address = textf("127.0.0.1:%d", c->sentinel[0]->port);
    AWAIT(run(ARGV(wrapper, "status", address)).status == 0);
    crash_and_lose_nothing(c);
    ck_assert_int_eq(node_stop(c->sentinel[0]), 0);
}

TEST(install_honours_its_variables_and_uninstall_leaves_no_file)
{
    const char *root = textf("%s/root", harness_folder());
    SHELL("cp -R '%s' '%s'", built("tarball/root"), root);
    const char *elf = SHELL("readelf -n -p .GCC.command.line '%s" PREFIX "/bin/sentinel'", root);
    ck_assert(text_has(elf, "5e471e15") && text_has(elf, "-O0"));
    SHELL("cd '%s" PREFIX "' && ls share/man/man5/sentinel.conf.5 share/man/man7/sentinel.7 "
          "share/man/man8/sentinel.8 && bin/sentinel -t share/doc/sentinel/sentinel.conf",
          root);
    SHELL("MAKEFLAGS= make uninstall DESTDIR='%s' PREFIX='" PREFIX "'", root);
    ck_assert_str_eq(SHELL("find '%s' ! -type d", root), "");
}

/* ---- An empty root ---- */

/* A folder with only the static program and the node's configuration. */
static const char *make_jail(const struct node *node)
{
    const char *jail = textf("%s/jail", node->folder);
    SHELL("mkdir '%s' && cp '%s' '%s/sentinel' && grep -v '^dir ' '%s' >'%s/sentinel.conf'", jail,
          static_program(), jail, node->config, jail);
    return jail;
}

static const char *jailed(const char *jail, const char *command)
{
    return textf("PATH=$PATH:/usr/sbin; exec chroot --userspec=" NOBODY ":" NOBODY " '%s' %s", jail,
                 command);
}

static void start_jailed(struct node *node, const char *jail)
{
    SHELL("chown " NOBODY ":" NOBODY " '%s' '%s/sentinel.conf'", jail, jail);
    node_spawn(node, ARGV("sh", "-c", jailed(jail, "/sentinel /sentinel.conf")));
    bind_to_test(node);
}

static int64_t user_of(const struct node *node)
{
    const char *status = file_text(textf("/proc/%s/status", node_info(node, "process_id")));
    return text_number(info_field(status, "Uid"));
}

TEST(it_fails_over_in_an_empty_chroot_without_root_in_a_megabyte)
{
    need_root();
    struct cluster *c = CLUSTER_NEW(0);
    cluster_start_servers(c);
    for (int i = 0; i < c->sentinels; i++)
        start_jailed(c->sentinel[i], make_jail(c->sentinel[i]));
    cluster_await_discovery(c);
    crash_and_lose_nothing(c);
    for (int i = 0; i < c->sentinels; i++) {
        struct node *node = c->sentinel[i];
        ck_assert_int_eq(user_of(node), text_number(NOBODY));
        ck_assert_int_le(process_resident_kb(node->pid), 1024);
        const int port = named_port(node, MASTER);
        ck_assert_int_eq(node_stop(node), 0);
        ck_assert_str_eq(SHELL("ls -A '%s/jail'", node->folder), "sentinel\nsentinel.conf\n");
        ck_assert(text_has(file_text(textf("%s/jail/sentinel.conf", node->folder)),
                           textf("sentinel monitor " MASTER " 127.0.0.1 %d ", port)));
    }
}

/* Says that every name has the address 127.0.0.1, and no other. */
static void *serve_names(void *argument)
{
    static const uint8_t answer[] = {0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1};
    const int fd = *(const int *)argument;
    for (;;) {
        uint8_t packet[512 + sizeof answer];
        struct sockaddr_in from;
        socklen_t size = sizeof from;
        const ssize_t got = recvfrom(fd, packet, 512, 0, (struct sockaddr *)&from, &size);
        if (got < 17)
            return NULL;
        const bool wants_ipv4 = packet[got - 3] == 1;
        packet[2] = 0x81;
        packet[3] = 0x80;
        packet[7] = wants_ipv4;
        memcpy(packet + got, answer, sizeof answer);
        sendto(fd, packet, (size_t)got + (wants_ipv4 ? sizeof answer : 0), 0,
               (struct sockaddr *)&from, size);
    }
}

static void start_name_server(void)
{
    static int fd;
    const struct sockaddr_in at = {
        .sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    pthread_t thread;
    fd = socket(AF_INET, SOCK_DGRAM, 0);
    ck_assert_int_eq(bind(fd, (const struct sockaddr *)&at, sizeof at), 0);
    ck_assert_int_eq(pthread_create(&thread, NULL, serve_names, &fd), 0);
}

TEST_EACH(it_resolves_names_in_a_chroot_from_hosts_or_a_name_server, 2)
{
    need_root();
    hosts_create(1); /* for a port 53 of our own */
    struct cluster *c =
        CLUSTER_NEW(.sentinels = 1, .sentinel_config = "sentinel resolve-hostnames yes");
    struct node *node = c->sentinel[0];
    cluster_start_servers(c);
    const char *jail = make_jail(node);
    SHELL("cd '%s' && mkdir etc && sed -i '/^sentinel monitor/s/127.0.0.1/db.test/' sentinel.conf "
          "&& grep db.test sentinel.conf",
          jail);
    if (_i == 0) {
        file_put(textf("%s/etc/hosts", jail), "127.0.0.1 db.test\n");
    } else {
        file_put(textf("%s/etc/resolv.conf", jail), "nameserver 127.0.0.1\n");
        start_name_server();
    }
    start_jailed(node, jail);
    cluster_await_discovery(c);
    crash_and_lose_nothing(c);
}

/* ---- contrib ---- */

/* The words of the Dockerfile's line that starts so. */
static const char *docker_words(const char *instruction)
{
    return SHELL("sed -n 's/^%s [^[]*\\[\\(.*\\)]$/\\1/p' contrib/Dockerfile | tr -d ',\\n'",
                 instruction);
}

/* No container engine is needed: the image's files are laid out, and its commands run in them. */
TEST(the_dockerfiles_command_and_health_check_work_in_a_read_only_chroot)
{
    need_root();
    hosts_create(1); /* for a port 26379 of our own */
    struct cluster *c = CLUSTER_NEW(.sentinels = 1);
    struct node *node = c->sentinel[0];
    node_configure(node, "port %d", node->port = 26379);
    cluster_start_servers(c);
    const char *jail = make_jail(node);
    const char *check = jailed(jail, docker_words("HEALTHCHECK"));
    SHELL("install -d -o " NOBODY " '%s/state'", jail);
    ck_assert_int_ne(run_shell("%s", check).status, 0);
    const char *command = textf("%s %s", docker_words("ENTRYPOINT"), docker_words("CMD"));
    node_spawn(node, ARGV("sh", "-c", jailed(jail, command)));
    bind_to_test(node);
    ck_assert_str_eq(SHELL("%s", check), "PONG\n");
    cluster_await_discovery(c);
    crash_and_lose_nothing(c);
    ck_assert_int_eq(node_stop(node), 0);
}

/* One sentinel for a service manager to start, and the variables that tell the script of it. */
static struct cluster *service_cluster(const char **variables)
{
    need_root();
    struct cluster *c = CLUSTER_NEW(.sentinels = 1);
    cluster_start_servers(c);
    SHELL("chmod a+x '%s' '%s'", c->folder, c->sentinel[0]->folder);
    *variables = textf("SENTINEL_PROGRAM='%s' SENTINEL_CONFIG='%s' SENTINEL_FOLDER='%s/state' "
                       "SENTINEL_USER=nobody",
                       our_program(), c->sentinel[0]->config, harness_folder());
    return c;
}

static void check_service(const struct cluster *c)
{
    const struct node *node = c->sentinel[0];
    AWAIT(text_is(member_field(node, MASTER, c->server[1], "master-link-status"), "ok"));
    ck_assert_int_eq(user_of(node), text_number(NOBODY));
    node_kill(c->server[0]);
    AWAIT(named_port(node, MASTER) == c->server[1]->port ||
          named_port(node, MASTER) == c->server[2]->port);
    must(node, "SENTINEL FLUSHCONFIG");
    ck_assert(!text_has(file_text(node->config), "myid"));
}

static const struct {
    const char *supervisor, *prepare, *is_ready, *stop;
} supervisors[] = {
    {"runsv", "true", "true", "sv exit"},
    {"s6-supervise", "echo 3 >notification-fd", "[ $(s6-svstat -o ready .) = true ]", "s6-svc -dx"},
};

static void stop_service(void *script)
{
    run_shell("%s", (const char *)script);
}

TEST_EACH(runit_and_s6_start_restart_and_stop_it, COUNT_OF(supervisors))
{
    const char *variables;
    const struct cluster *c = service_cluster(&variables);
    const struct node *node = c->sentinel[0];
    const char *service = textf("%s/service", harness_folder());
    const char *there = textf("%s cd '%s' &&", with_tools(), service);
    SHELL("install -D contrib/run '%s/run'; %s %s", service, there, supervisors[_i].prepare);
    struct child *supervisor = child_start(ARGV(
        "sh", "-c", textf("%s exec env %s %s .", there, variables, supervisors[_i].supervisor)));
    char *stop = textf("%s %s .", there, supervisors[_i].stop);
    harness_defer(stop_service, stop);
    bind_to_test(node);
    AWAIT(run_shell("%s %s", there, supervisors[_i].is_ready).status == 0);
    check_service(c);

    const char *id = must(node, "SENTINEL MYID")->text;
    const int port = named_port(node, MASTER);
    const int64_t pid = node_info_number(node, "process_id");
    ck_assert_int_gt(pid, 1);
    kill((pid_t)pid, SIGKILL);
    AWAIT(node_info_number(node, "process_id") > 0 && node_info_number(node, "process_id") != pid);
    bind_to_test(node);
    ck_assert_str_eq(must(node, "SENTINEL MYID")->text, id);
    ck_assert_int_eq(named_port(node, MASTER), port);

    SHELL("%s", stop);
    ck_assert(text_has(child_await(supervisor).out, "saving and shutting down"));
}

/* OpenRC's paths are fixed, so it is laid over the system's in mounts that only this test sees. */
TEST(openrc_starts_reloads_and_stops_it)
{
    const char *variables;
    const struct cluster *c = service_cluster(&variables);
    const struct node *node = c->sentinel[0];
    mounts_begin();
    const char *layer = textf("%s/layer", harness_folder());
    SHELL("mkdir -p '%s' && cd '%s' && mkdir -p usr/sbin etc/conf.d && cp -a '%s/lib' usr && "
          "cp -a '%s'/sbin/*rc* usr/sbin && cp -a '%s'/usr/lib/*-linux-* usr/lib && echo \"%s\" "
          ">etc/conf.d/sentinel",
          layer, layer, tools(), tools(), tools(), variables);
    SHELL("install -D contrib/sentinel.openrc '%s/etc/init.d/sentinel'", layer);
    if (run_shell("for top in usr etc; do mount -t overlay -o 'lowerdir=%s/'$top:/$top none /$top "
                  "|| exit; done; mount -t tmpfs none /run",
                  layer)
            .status != 0)
        harness_skip("cannot make overlay mounts");
    SHELL("mkdir /run/openrc && echo default >/run/openrc/softlevel && cd /run/openrc && "
          "mkdir daemons exclusive failed inactive options scheduled started starting stopping "
          "wasinactive tmp");

    static char stop[] = "/etc/init.d/sentinel --nodeps stop";
    harness_defer(stop_service, stop);
    /* Covered, so that OpenRC makes no real control group. */
    SHELL("mount -t tmpfs none /sys/fs/cgroup && /etc/init.d/sentinel --nodeps start");
    bind_to_test(node);
    ck_assert_int_eq(text_number(file_text("/run/sentinel.pid")),
                     node_info_number(node, "process_id"));
    check_service(c);
    SHELL("/etc/init.d/sentinel --nodeps reload && /etc/init.d/sentinel status");
    must(node, "PING");
    SHELL("%s", stop);
    AWAIT(ask(node, "PING")->type == REPLY_NONE);
}

TEST(the_systemd_unit_is_valid_and_confined)
{
    const char *unit = textf("%s/sentinel.service", harness_folder());
    SHELL("sed 's|/usr/local/bin/sentinel|%s|; s|/bin/kill|/bin/true|' contrib/sentinel.service "
          ">'%s'",
          our_program(), unit);
    const char *analyze =
        textf("%s SYSTEMD_UNIT_PATH=\"$t/lib/systemd/system\" systemd-analyze", with_tools());
    ck_assert(!text_has(SHELL("%s verify --man=no '%s' 2>&1", analyze, unit), "sentinel.service"));
    SHELL("%s security --offline=yes --threshold=20 '%s'", analyze, unit);
}

TEST(the_systemd_units_command_reports_readiness)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1);
    struct node *node = c->sentinel[0];
    struct sockaddr_un at = {.sun_family = AF_UNIX};
    const char *path = textf("%s/notify", harness_folder());
    strncpy(at.sun_path, path, sizeof at.sun_path - 1);
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    ck_assert_int_eq(bind(fd, (const struct sockaddr *)&at, sizeof at), 0);
    const char *command =
        SHELL("sed -n 's|/usr/local/bin/sentinel|%s|; s|/etc/sentinel.conf|%s|; "
              "s|/var/lib/sentinel|%s|; s/^ExecStart=//p' contrib/sentinel.service",
              our_program(), node->config, node->folder);
    node_spawn(node, ARGV("sh", "-c", textf("export NOTIFY_SOCKET='%s'; exec %s", path, command)));
    char message[64] = "";
    AWAIT(recv(fd, message, sizeof message - 1, MSG_DONTWAIT) > 0);
    close(fd);
    ck_assert_str_eq(message, "READY=1\n");
    must(node, "PING");
    ck_assert_int_eq(node_stop(node), 0);
}

TEST(promtool_accepts_the_metrics_and_the_alerts_that_use_them)
{
    const int port = port_reserve();
    struct cluster *c = CLUSTER(.sentinels = 1, .sentinel_config = textf("metrics-port %d", port));
    must(c->sentinel[0], "SENTINEL MONITOR \"a\\\"b\\\\c\\nd\" 127.0.0.1 %d 1", port_reserve());
    crash_and_lose_nothing(c);
    const char *path = textf("%s/metrics", harness_folder());
    SHELL(
        "bash -c 'exec 3<>/dev/tcp/127.0.0.1/%d; printf \"GET /metrics HTTP/1.0\\r\\n\\r\\n\" >&3; "
        "sed \"1,/^\\r$/d\" <&3' >'%s'",
        port, path);
    ck_assert(text_has(file_text(path), "sentinel_failovers_total{master=\"" MASTER "\"} 1\n"));
    SHELL("%s promtool check metrics <'%s'", with_tools(), path);
    SHELL("%s promtool check rules contrib/alerts.yml", with_tools());
    SHELL("for name in $(grep -o 'sentinel_[a-z_]*' contrib/alerts.yml); do "
          "grep \"^# TYPE $name \" '%s' || { echo \"no $name\"; exit 1; }; done",
          path);
}
