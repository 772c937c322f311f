/* sentinel status, sentinel call, /metrics and /healthz. */
#include "harness.h"
#include "suites.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

static const char *endpoint(const struct node *node)
{
    return textf(strchr(node->address, ':') != NULL ? "[%s]:%d" : "%s:%d", node->address,
                 node->port);
}

static struct outcome status(const struct node *sentinel)
{
    return run(ARGV(our_program(), "status", endpoint(sentinel)));
}

static bool says(const struct node *sentinel, int exit_status, const char *part)
{
    const struct outcome outcome = status(sentinel);
    return outcome.status == exit_status && text_has(outcome.out, part);
}

static const char *json(const struct node *sentinel)
{
    return run(ARGV(our_program(), "status", "--json", endpoint(sentinel))).out;
}

static const char *http(int port, const char *request_line)
{
    enum { RESPONSE_BYTES_MAX = 1 << 16 };
    struct conn *conn = conn_open("127.0.0.1", port, REPLY_LIMIT_MS);
    const char *request = textf("%s HTTP/1.1\r\nHost: a\r\n\r\n", request_line);
    char *response = scratch(RESPONSE_BYTES_MAX + 1);
    ck_assert(conn != NULL && conn_send_raw(conn, request, strlen(request)));
    for (ssize_t size = 0, got = 1; got > 0; size += got) {
        ck_assert_int_eq(poll(&(struct pollfd){conn_fd(conn), POLLIN, 0}, 1, REPLY_LIMIT_MS), 1);
        got = read(conn_fd(conn), response + size, (size_t)(RESPONSE_BYTES_MAX - size));
    }
    conn_close(conn);
    return response;
}

TEST(status_follows_the_majority_and_the_replicas)
{
    const struct cluster *c = CLUSTER(.down_after_ms = 300);
    const struct node *s = c->sentinel[0];
    AWAIT(says(s, 0, "3 of 3 alive, 2 needed"));
    ck_assert(!text_has(status(s).out, "risk"));
    node_kill(c->sentinel[2]);
    AWAIT(says(s, 0, "no margin"));
    node_kill(c->sentinel[1]);
    AWAIT(says(s, 1, "no majority: 1 of 3"));
    node_start(c->sentinel[1]);
    node_kill(c->server[1]);
    AWAIT(says(s, 0, "not eligible"));
    ck_assert(text_has(json(s), textf("\"would_promote\":\"%s\"", endpoint(c->server[2]))));
    node_kill(c->server[2]);
    AWAIT(says(s, 1, "no eligible replica"));
    ck_assert(text_has(json(s), "\"problems\":[\"no eligible replica\"]"));
    ck_assert_int_eq(status(c->sentinel[2]).status, 2);
    node_freeze(c->sentinel[1]);
    ck_assert_int_eq(status(c->sentinel[1]).status, 2);
}

TEST(status_names_the_replica_that_is_then_promoted)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .ipv6 = true);
    const struct node *s = c->sentinel[0];
    node_configure(c->server[2], "replica-priority 1\n");
    cluster_start(c);
    AWAIT(text_has(json(s), textf("\"would_promote\":\"%s\"", endpoint(c->server[2]))));
    ck_assert(text_has(json(s), "\"last_failover\":null"));
    node_kill(c->server[0]);
    AWAIT(cluster_master(c, 0) == c->server[2]);
    AWAIT(text_has(status(s).out, " ms, led by us"));
    ck_assert(text_has(json(s), "\"failovers\":1,\"last_failover\":{"));
}

TEST(status_names_a_stock_peer_whose_settings_differ)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .stock = 4);
    must(c->sentinel[2], "SENTINEL SET " MASTER " down-after-milliseconds 7000 quorum 3");
    AWAIT(says(c->sentinel[0], 0,
               textf("%s differs: its down-after-milliseconds is 7000, ours is 1000",
                     endpoint(c->sentinel[2]))));
    ck_assert(says(c->sentinel[0], 0, "its quorum is 3, ours is 2"));
}

TEST(status_gives_the_servers_own_refusal)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 1, .server_password = "right");
    must(c->sentinel[0], "SENTINEL SET " MASTER " auth-pass mistaken");
    AWAIT(says(c->sentinel[0], 1, "WRONGPASS"));
    ck_assert(!text_has(status(c->sentinel[0]).out, "mistaken"));
}

TEST(call_prints_replies_and_streams_events)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = 1, .sentinel_password = "p w");
    const struct node *s = c->sentinel[0];
    const char *file = textf("%s/password", s->folder), *at = endpoint(s);
    file_put(file, "\xef\xbb\xbfp w\r\n");
    struct outcome o = run(ARGV(our_program(), "call", at, "PING"));
    ck_assert(o.status == 1 && text_has(o.err, "NOAUTH") && text_has(o.err, "SENTINEL_PASSWORD"));
    ck_assert_int_eq(status(s).status, 2);
    o = run(ARGV("env", "SENTINEL_PASSWORD=p w", our_program(), "call", at, "SENTINEL",
                 "GET-MASTER-ADDR-BY-NAME", MASTER));
    ck_assert_int_eq(o.status, 0);
    ck_assert_str_eq(o.out, textf("127.0.0.1\n%d\n", c->server[0]->port));
    ck_assert_int_eq(run(ARGV(our_program(), "call", at)).status, 2);

    struct child *listener =
        child_start(ARGV(our_program(), "call", "--password-file", file, at, "SUBSCRIBE", "+set"));
    AWAIT(text_is(child_output(listener), "subscribe +set 1\n"));
    must(s, "SENTINEL SET " MASTER " quorum 1");
    AWAIT(text_has(child_output(listener), "\nmessage +set master " MASTER));
}

TEST(metrics_and_health_follow_the_same_facts)
{
    const int port = port_reserve();
    const struct cluster *c =
        CLUSTER(.replicas = 1, .sentinels = 1, .sentinel_config = textf("metrics-port %d\n", port));
    AWAIT(text_has(http(port, "GET /healthz"), "HTTP/1.1 200 "));
    const char *response = http(port, "GET /metrics?a=b");
    const char *body = strstr(response, "\r\n\r\n") + 4;
    ck_assert(text_has(response, textf("Content-Length: %zu\r\n", strlen(body))));
    ck_assert(text_has(body, "\nsentinel_replicas_eligible{master=\"" MASTER "\"} 1\n"));
    ck_assert(text_has(body, "\n# TYPE sentinel_saves_total counter\n"));
    ck_assert(!text_has(http(port, "HEAD /metrics"), "# TYPE"));
    ck_assert(text_has(http(port, "GET /"), "HTTP/1.1 404 "));
    ck_assert(text_has(http(port, "PUT /metrics"), "HTTP/1.1 405 "));
    for (int i = 0; i < 40; i++)
        conn_close_at_finish(conn_open("127.0.0.1", port, REPLY_LIMIT_MS));
    node_kill(c->server[0]);
    AWAIT(text_has(http(port, "GET /metrics"),
                   "sentinel_failovers_total{master=\"" MASTER "\"} 1\n"));
    ck_assert(text_has(http(port, "GET /healthz"), "HTTP/1.1 503 "));
}

TEST(an_awkward_name_stays_text_in_every_report)
{
    const int port = port_reserve();
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = 1,
                                      .sentinel_config = textf("metrics-port %d\n", port));
    const struct node *s = c->sentinel[0];
    must(s, "SENTINEL MONITOR \"a\\\"\\\\\\n\x1b\xff\xc3\xa9\" 127.0.0.1 %d 1", c->server[0]->port);
    ck_assert(text_has(status(s).out, "\na\"\\\\n\\x1b\\xff\xc3\xa9: CANNOT"));
    ck_assert(text_has(json(s), "\"name\":\"a\\\"\\\\\\n\\u001b\\u00ff\xc3\xa9\""));
    ck_assert(
        text_has(http(port, "GET /metrics"), "{master=\"a\\\"\\\\\\n\\\\x1b\\\\xff\xc3\xa9\"}"));
}
