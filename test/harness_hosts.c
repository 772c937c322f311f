#define _GNU_SOURCE /* unshare, setns */
#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Host n is 10.77.n.2, joined by a veth pair to the router, where it sees 10.77.n.1. */
static struct {
    int namespace_fd;
    char address[INET_ADDRSTRLEN + 8];
} hosts[HOSTS_MAX + 1];
static int host_count;

static int open_namespace(void)
{
    return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

static bool write_setting(const char *path, const char *value)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const bool written = fd != -1 && write(fd, value, strlen(value)) != -1;
    close(fd);
    return written;
}

/* Without root, a user namespace grants the right. */
static bool leave_the_real_network(void)
{
    const char *users = textf("0 %d 1", (int)geteuid());
    const char *groups = textf("0 %d 1", (int)getegid());
    return unshare(CLONE_NEWNET) == 0 || (unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
                                          write_setting("/proc/self/setgroups", "deny") &&
                                          write_setting("/proc/self/uid_map", users) &&
                                          write_setting("/proc/self/gid_map", groups));
}

static struct outcome administer(const char *script)
{
    return run_shell("set -e; PATH=$PATH:/usr/sbin:/sbin; %s", script);
}

static void set_up(const char *script)
{
    const struct outcome outcome = administer(script);
    if (outcome.status != 0)
        harness_skip("cannot make network hosts: %.*s", (int)strcspn(outcome.err, "\n"),
                     outcome.err);
}

static void create_host(int host)
{
    snprintf(hosts[host].address, sizeof hosts[host].address, "10.77.%d.2", host);
    if (unshare(CLONE_NEWNET) == -1)
        harness_skip("cannot make a network namespace: %s", strerror(errno));
    hosts[host].namespace_fd = open_namespace();
    set_up(textf("n=%d; ip link set lo up;"
                 "ip link add eth0 type veth peer name host$n netns /proc/%d/fd/%d;"
                 "ip address add 10.77.$n.2/24 dev eth0; ip link set eth0 up;"
                 "ip route add default via 10.77.$n.1",
                 host, (int)getpid(), hosts[0].namespace_fd));
    if (setns(hosts[0].namespace_fd, CLONE_NEWNET) == -1)
        harness_fail("cannot return to the router: %s", strerror(errno));
    set_up(textf("n=%d; ip address add 10.77.$n.1/24 dev host$n; ip link set host$n up", host));
}

void hosts_create(int count)
{
    if (host_count || count > HOSTS_MAX)
        harness_fail("a test can make up to %d network hosts, once", HOSTS_MAX);
    if (!leave_the_real_network() || !write_setting("/proc/sys/net/ipv4/ip_forward", "1"))
        harness_skip("network namespaces are not allowed here: %s", strerror(errno));
    hosts[0].namespace_fd = open_namespace();
    set_up("ip link set lo up; nft 'add table ip cuts;"
           "add chain ip cuts between { type filter hook forward priority 0; }'");
    for (int host = 1; host <= count; host++)
        create_host(host);
    host_count = count;
}

const char *host_address(int host)
{
    return hosts[host].address;
}

bool host_enter(int host)
{
    return !host_count || setns(hosts[host].namespace_fd, CLONE_NEWNET) == 0;
}

static const char *address_set(unsigned set)
{
    const char *list = "";
    for (int host = 1; host <= host_count; host++)
        if (set & HOST(host))
            list = textf("%s%s,", list, host_address(host));
    return list;
}

static const char *drop_rule(unsigned from, unsigned to)
{
    return textf("add rule ip cuts between ip saddr { %s } ip daddr { %s } drop;",
                 address_set(from), address_set(to));
}

/* The rules take effect together. */
static void apply(const char *rules)
{
    if (!host_count)
        harness_fail("there are no network hosts to cut or heal");
    const struct outcome outcome = administer(textf("nft '%s'", rules));
    if (outcome.status != 0)
        harness_fail("nft %s: %s", rules, outcome.err);
}

void hosts_cut_one_way(unsigned from, unsigned to)
{
    apply(drop_rule(from, to));
}

void hosts_cut(unsigned one, unsigned other)
{
    apply(textf("%s%s", drop_rule(one, other), drop_rule(other, one)));
}

void hosts_isolate(unsigned set)
{
    hosts_cut(set, ~set);
}

void hosts_heal(void)
{
    apply("flush chain ip cuts between");
}
