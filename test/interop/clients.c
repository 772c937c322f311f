/* Real clients and tools follow a planned failover and then a crash. */
#include "test/suites.h"
#include "test/support_mixed.h"
#include "test/support_pattern.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#define RUN "sh test/interop/run.sh "
#define PASSWORD "secret"

static void await_writes(const struct node *master)
{
    enum { ENOUGH = 5 };
    const int64_t before = ask(master, "GET writes")->integer;
    AWAIT(ask(master, "GET writes")->integer >= before + ENOUGH);
}

static struct child *start(const char *command)
{
    return child_start(
        ARGV("sh", "-c", textf("exec " RUN "%s 2>%s/client.log", command, harness_folder())));
}

static void follow(const char *client, bool with_password, enum fault second_fault)
{
    struct cluster *c = CLUSTER(.sentinel_password = with_password ? PASSWORD : NULL);
    const struct child *child =
        start(textf("%s " MASTER " '%s' %d %d %d", client, with_password ? PASSWORD : "",
                    c->sentinel[0]->port, c->sentinel[1]->port, c->sentinel[2]->port));
    AWAIT(text_has(child_output(child), "\n"));
    ck_assert_str_eq(child_output(child), "read from a slave\n");
    await_writes(c->server[0]);
    await_writes(mixed_fail_over(c, c->sentinel[1], FAULT_PLANNED));
    await_writes(mixed_fail_over(c, c->sentinel[2], second_fault));
}

TEST_EACH(redis_py_follows_in_resp2_and_resp3, 4)
{
    follow(textf("python3 test/interop/redis_py.py %d", 2 + _i % 2), _i / 2, FAULT_CRASH);
}

TEST_EACH(ioredis_follows, 2)
{
    follow("node test/interop/ioredis.cjs plain", _i, FAULT_CRASH);
}

TEST(ioredis_leaves_a_frozen_master_on_the_event)
{
    follow("node test/interop/ioredis.cjs detector", false, FAULT_FREEZE);
}

TEST_EACH(node_redis_follows_in_resp2_and_resp3, 4)
{
    follow(textf("node test/interop/node_redis.cjs %d", 2 + _i % 2), _i / 2, FAULT_CRASH);
}

TEST_EACH(ruby_redis_follows, 2)
{
    follow("ruby test/interop/ruby_redis.rb", _i, FAULT_CRASH);
}

TEST(predis_follows)
{
    follow("php -n test/interop/predis.php", false, FAULT_CRASH);
}

TEST_EACH(redis_cli_follows_in_resp2_and_resp3, 2)
{
    follow(textf("sh test/interop/redis_cli.sh %d", 2 + _i), _i, FAULT_CRASH);
}

static bool writes_reach(int proxy_port, const struct node *master)
{
    const struct node proxy = {.kind = NODE_SERVER, .address = "127.0.0.1", .port = proxy_port};
    return ask(&proxy, "INCR writes")->type == REPLY_INTEGER &&
           node_info_number(&proxy, "tcp_port") == master->port;
}

/* As in the redis-ha chart, a server is used once two sentinels name it. */
TEST_EACH(haproxy_follows_by_tcp_check, 2)
{
    struct cluster *c = CLUSTER(.sentinel_password = _i ? PASSWORD : NULL);
    const int port = port_reserve();
    const char *config = textf("%s/haproxy.cfg", c->folder);
    file_put(config, "global\n maxconn 100\n nbthread 1\ndefaults\n mode tcp\n timeout connect 5s\n"
                     " timeout client 5s\n timeout server 5s\n timeout check 5s\n");
    for (int i = 0; i < c->servers; i++) {
        file_append(config,
                    "backend names%d\n option tcp-check\n tcp-check connect\n%s"
                    " tcp-check send PING\\r\\n\n tcp-check expect string +PONG\n"
                    " tcp-check send SENTINEL\\ get-master-addr-by-name\\ " MASTER "\\r\\n\n"
                    " tcp-check expect min-recv 1 string 127.0.0.1\\r\\n$5\\r\\n%d\n"
                    " tcp-check send QUIT\\r\\n\n tcp-check expect string +OK\n",
                    i,
                    _i ? " tcp-check send AUTH\\ " PASSWORD "\\r\\n\n tcp-check expect string +OK\n"
                       : "",
                    c->server[i]->port);
        for (int k = 0; k < c->sentinels; k++)
            file_append(config, " server s%d 127.0.0.1:%d check inter 200ms fall 1 rise 1\n", k,
                        c->sentinel[k]->port);
    }
    file_append(config, "listen master\n bind 127.0.0.1:%d\n", port);
    for (int i = 0; i < c->servers; i++)
        file_append(config,
                    " use-server r%d if { nbsrv(names%d) ge 2 }\n"
                    " server r%d 127.0.0.1:%d weight 0\n",
                    i, i, i, c->server[i]->port);
    start(textf("haproxy -db -f %s", config));

    AWAIT(writes_reach(port, c->server[0]));
    const struct node *master = mixed_fail_over(c, c->sentinel[0], FAULT_PLANNED);
    AWAIT(writes_reach(port, master));
    master = mixed_fail_over(c, c->sentinel[1], FAULT_CRASH);
    AWAIT(writes_reach(port, master));
}

static const char *scrape(int port)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    const char *page = "";
    struct conn *conn = conn_open("127.0.0.1", port, REPLY_LIMIT_MS);
    if (conn && conn_send_raw(conn, request, strlen(request))) {
        char bytes[4096];
        struct pollfd input = {.fd = conn_fd(conn), .events = POLLIN};
        for (ssize_t size; poll(&input, 1, REPLY_LIMIT_MS) == 1 &&
                           (size = read(input.fd, bytes, sizeof bytes)) > 0;)
            page = textf("%s%.*s", page, (int)size, bytes);
    }
    conn_close(conn);
    return page;
}

static void await_metrics(int port, const struct node *master, int healthy_replicas)
{
    const char *labels =
        textf("\\{master_address=\"127.0.0.1:%d\",master_name=\"" MASTER "\"", master->port);
    const char *const expected[] = {
        "^redis_up 1$",
        "^redis_sentinel_masters 1$",
        "^redis_sentinel_tilt 0$",
        "^redis_sentinel_master_ckquorum_status\\{.*OK 3 usable Sentinels.*} 1$",
        textf("^redis_sentinel_master_status%s,master_status=\"ok\"} 1$", labels),
        textf("^redis_sentinel_master_sentinels%s} 3$", labels),
        textf("^redis_sentinel_master_ok_sentinels%s} 3$", labels),
        textf("^redis_sentinel_master_slaves%s} 2$", labels),
        textf("^redis_sentinel_master_ok_slaves%s} %d$", labels, healthy_replicas),
    };
    for (int i = 0; i < COUNT_OF(expected); i++)
        WHILE_NOT (AWAIT_LIMIT_MS, pattern_matches(expected[i], scrape(port)))
            harness_fail("the exporter never showed %s", expected[i]);
}

TEST(redis_exporter_follows)
{
    struct cluster *c = CLUSTER(0);
    const int port = port_reserve();
    start(textf("prometheus-redis-exporter -redis.addr 127.0.0.1:%d "
                "-web.listen-address 127.0.0.1:%d",
                c->sentinel[0]->port, port));
    await_metrics(port, c->server[0], 2);
    await_metrics(port, mixed_fail_over(c, c->sentinel[1], FAULT_CRASH), 1);
}
