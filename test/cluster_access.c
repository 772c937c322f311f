/* Who may do what: passwords, users and protected mode. */
#include "harness.h"
#include "suites.h"

#include <string.h>

static struct conn *stranger(const struct node *sentinel)
{
    struct conn *conn = conn_open(sentinel->address, sentinel->port, REPLY_LIMIT_MS);
    ck_assert_ptr_nonnull(conn);
    conn_close_at_finish(conn);
    return conn;
}

static struct conn *as_user(const struct node *sentinel, const char *credentials)
{
    struct conn *conn = stranger(sentinel);
    ck_assert_str_eq(conn_ask(conn, "AUTH %s", credentials)->text, "OK");
    return conn;
}

#define REFUSED(conn, command, prefix) ck_assert(text_has(conn_ask(conn, command)->raw, "-" prefix))

TEST(nothing_runs_before_the_password)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = 1, .sentinel_password = "pw");
    struct conn *conn = stranger(c->sentinel[0]);
    REFUSED(conn, "PING", "NOAUTH");
    REFUSED(conn, "HELLO 3", "NOAUTH");
    REFUSED(conn, "SUBSCRIBE a", "NOAUTH");
    REFUSED(conn, "AUTH p", "WRONGPASS");
    REFUSED(conn, "HELLO 3 AUTH nobody pw", "WRONGPASS");
    REFUSED(conn, "SENTINEL MASTERS", "NOAUTH");
    ck_assert_int_eq(conn_ask(conn, "HELLO 3 AUTH default pw")->type, REPLY_MAP);
    ck_assert_int_eq(conn_ask(conn, "SENTINEL MASTERS")->count, 1);
    ck_assert_str_eq(conn_ask(as_user(c->sentinel[0], "pw"), "ACL WHOAMI")->text, "default");
}

TEST_EACH(a_user_is_held_to_its_rules, 2)
{
    static const char line[] = "user app on >pw &+switch-master +subscribe +psubscribe +publish "
                               "+sentinel|get-master-addr-by-name\n";
    struct cluster *c = CLUSTER_NEW(.replicas = NONE, .sentinels = 1);
    const struct node *s = c->sentinel[0];
    file_put(textf("%s/users", s->folder), line);
    node_configure(s, "%s", _i == 0 ? line : textf("aclfile %s/users\n", s->folder));
    cluster_start(c);
    struct conn *conn = as_user(s, "app pw");
    ck_assert_int_eq(conn_ask(conn, "SENTINEL GET-MASTER-ADDR-BY-NAME " MASTER)->count, 2);
    REFUSED(conn, "SENTINEL REMOVE " MASTER, "NOPERM");
    REFUSED(conn, "PING", "NOPERM");
    REFUSED(conn, "PUBLISH __sentinel__:hello x", "NOPERM");
    REFUSED(conn, "PSUBSCRIBE *", "NOPERM");
    REFUSED(conn, "SUBSCRIBE +switch-master +sdown", "NOPERM");
    ck_assert_int_eq(reply_at(conn_ask(conn, "SUBSCRIBE +switch-master"), 2)->integer, 1);
}

TEST(changes_to_a_user_reach_its_connections_and_survive_a_restart)
{
    struct node *s = CLUSTER(.replicas = NONE, .sentinels = 1)->sentinel[0];
    must(s, "ACL SETUSER app on >secret &a +@all");
    must(s, "ACL SETUSER brief on nopass +@all");
    struct conn *plain = as_user(s, "app secret"), *listener = as_user(s, "app secret");
    conn_ask(listener, "SUBSCRIBE a");
    must(s, "ACL SETUSER app resetchannels -role");
    REFUSED(plain, "ROLE", "NOPERM");
    ck_assert_int_eq(conn_ask(listener, "PING")->type, REPLY_NONE);

    struct conn *other = as_user(s, "brief x"), *self = as_user(s, "brief x");
    ck_assert_int_eq(conn_ask(self, "ACL DELUSER brief nobody")->integer, 1);
    ck_assert_int_eq(conn_ask(self, "PING")->type, REPLY_NONE);
    ck_assert_int_eq(conn_ask(other, "PING")->type, REPLY_NONE);

    const char *users = must(s, "ACL LIST")->raw;
    node_restart(s);
    ck_assert_str_eq(must(s, "ACL LIST")->raw, users);
    ck_assert(!text_has(file_text(s->config), "secret"));
}

/* A sentinel on a host of its own with these lines, which the test reaches from outside. */
static struct node *remote_sentinel(const char *lines)
{
    struct cluster *c = CLUSTER_NEW(.replicas = NONE, .sentinels = 1, .hosts = 1);
    struct node *s = c->sentinel[0];
    cluster_start_servers(c);
    file_put(s->config, "port %d\nsentinel monitor " MASTER " %s %d 1\n%s", s->port,
             c->server[0]->address, c->server[0]->port, lines);
    host_enter(s->host);
    node_start(s);
    host_enter(0);
    return s;
}

static struct conn *neighbour(const struct node *sentinel)
{
    host_enter(sentinel->host);
    struct conn *conn = stranger(sentinel);
    host_enter(0);
    return conn;
}

TEST(by_default_other_hosts_look_but_do_not_manage)
{
    static const char *const open[] = {"PING",
                                       "INFO",
                                       "ROLE",
                                       "CLIENT SETNAME a",
                                       "SENTINEL MYID",
                                       "SENTINEL MASTERS",
                                       "SENTINEL STATUS",
                                       ("SENTINEL SENTINELS " MASTER),
                                       "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 1 0 *",
                                       "PUBLISH __sentinel__:hello x"};
    static const char *const guarded[] = {"SHUTDOWN",
                                          "ACL LIST",
                                          "ACL SETUSER a on",
                                          "CLIENT LIST",
                                          "CLIENT KILL TYPE normal",
                                          "SENTINEL CONFIG GET *",
                                          "SENTINEL DEBUG",
                                          "SENTINEL RESET *",
                                          "SENTINEL FLUSHCONFIG",
                                          "SENTINEL SET " MASTER " quorum 2",
                                          "SENTINEL REMOVE " MASTER,
                                          "SENTINEL FAILOVER " MASTER,
                                          "SENTINEL FORGET " MASTER " a",
                                          "SENTINEL MONITOR a 127.0.0.1 1 1",
                                          "SENTINEL SIMULATE-FAILURE help"};
    const struct node *s = remote_sentinel("");
    struct conn *conn = as_user(s, "default anything");
    for (int i = 0; i < COUNT_OF(open); i++)
        ck_assert_msg(conn_ask(conn, "%s", open[i])->type != REPLY_ERROR, "%s", open[i]);
    for (int i = 0; i < COUNT_OF(guarded); i++)
        ck_assert_msg(text_has(conn_ask(conn, "%s", guarded[i])->text, "'protected-mode no'"), "%s",
                      guarded[i]);
    ck_assert_str_eq(conn_ask(neighbour(s), "ACL SETUSER default >pw")->text, "OK");
    REFUSED(conn, "SENTINEL FLUSHCONFIG", "DENIED");
    ck_assert_str_eq(conn_ask(as_user(s, "pw"), "SENTINEL FLUSHCONFIG")->text, "OK");
}

TEST(protected_mode_no_lets_other_hosts_manage)
{
    const struct node *s = remote_sentinel("protected-mode no\n");
    ck_assert_str_eq(conn_ask(stranger(s), "SENTINEL FLUSHCONFIG")->text, "OK");
}

TEST(protected_mode_yes_refuses_other_hosts_until_there_is_a_password)
{
    const struct node *s = remote_sentinel("protected-mode yes\n");
    struct conn *conn = stranger(s);
    ck_assert(text_has(conn_read(conn)->raw, "-DENIED"));
    ck_assert_int_eq(conn_ask(conn, "PING")->type, REPLY_NONE);
    ck_assert_str_eq(conn_ask(neighbour(s), "ACL SETUSER default >pw")->text, "OK");
    ck_assert_str_eq(conn_ask(as_user(s, "pw"), "SENTINEL FLUSHCONFIG")->text, "OK");
}

TEST(the_body_of_a_web_request_is_not_run)
{
    static const char request[] =
        "POST / HTTP/1.1\r\nHost: a\r\n\r\nSENTINEL REMOVE " MASTER "\r\n";
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = 1);
    struct conn *conn = stranger(c->sentinel[0]);
    conn_send_raw(conn, request, strlen(request));
    ck_assert_int_eq(conn_read(conn)->type, REPLY_NONE);
    ck_assert_int_eq(named_port(c->sentinel[0], MASTER), c->server[0]->port);
}
