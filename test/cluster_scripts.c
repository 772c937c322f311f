/* Notification and client-reconfig scripts. */
#include "harness.h"
#include "suites.h"

#include <sys/stat.h>

/* Scripts run in the sentinel's folder. */
static void give_script(const struct node *s, const char *directive, const char *body)
{
    const char *path = textf("%s/%s", s->folder, directive);
    file_put(path, "#!/bin/sh\n%s\n", body);
    ck_assert(chmod(path, 0755) == 0);
    node_configure(s, "sentinel %s " MASTER " %s", directive, path);
}

static const char *output(const struct node *s)
{
    return file_text(textf("%s/out", s->folder));
}

/* A running sentinel whose script does `body` for each +set, and nothing for other events. */
static struct node *notifying(const char *body)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = NONE, .down_after_ms = NONE);
    struct node *s = c->sentinel[0];
    give_script(s, "notification-script", textf("[ \"$1\" = +set ] || exit 0\n%s", body));
    cluster_start(c);
    return s;
}

static void await_no_scripts(const struct node *s)
{
    AWAIT(node_info_number(s, "sentinel_scripts_queue_length") == 0);
}

TEST(a_failover_runs_both_scripts_with_the_arguments_of_stock)
{
    struct cluster *c = CLUSTER_NEW(0);
    for (int i = 0; i < c->sentinels; i++) {
        give_script(c->sentinel[i], "notification-script", "echo \"$#|$1|$2\" >>out");
        give_script(c->sentinel[i], "client-reconfig-script", "echo \"$#|$*\" >>out");
    }
    const struct node *old = cluster_start(c)->server[0];
    node_kill(c->server[0]);
    const struct node *new = cluster_await_failover(c, 0, old);
    const char *move = textf("%s %d %s %d\n", old->address, old->port, new->address, new->port);
    int leaders = 0;
    for (int i = 0; i < c->sentinels; i++) {
        const struct node *s = c->sentinel[i];
        AWAIT(text_has(output(s), textf("2|+switch-master|" MASTER " %s", move)));
        AWAIT(text_has(output(s), textf(" start %s", move)));
        const int led = text_count(output(s), "7|" MASTER " leader start");
        ck_assert_int_eq(led + text_count(output(s), "7|" MASTER " observer start"), 1);
        ck_assert(text_has(output(s), "2|+monitor|master " MASTER) &&
                  !text_has(output(s), "|+slave|"));
        leaders += led;
    }
    ck_assert_int_eq(leaders, 1);
}

TEST(a_script_gets_text_as_text_and_no_password_or_descriptor)
{
    const struct node *s = notifying("printf '%s\\n' \"$2\" \"$(ls -l /proc/self/fd/)\" >>out");
    struct conn *conn = node_connect(s);
    conn_ask(conn, "SENTINEL SET " MASTER " auth-user \"$(touch x); 'a\" auth-pass hunter2");
    await_no_scripts(s);
    ck_assert(text_has(output(s), " auth-user $(touch x); 'a\n"));
    ck_assert(text_has(output(s), " auth-pass ******\n") && !text_has(output(s), "hunter2"));
    ck_assert(text_has(output(s), " 2 -> ") && !text_has(output(s), " 4 -> "));
}

TEST_EACH(exit_1_or_a_signal_is_tried_ten_times_and_other_failures_once, 3)
{
    static const struct {
        const char *end, *error;
        int runs;
    } cases[] = {{"exit 1", " 0 1", 10}, {"kill -9 $$", " 9 0", 10}, {"exit 2", " 0 2", 1}};
    const struct node *s = notifying(textf("echo run >>out\n%s", cases[_i].end));
    struct watch *events = watch_start(s);
    must(s, "SENTINEL DEBUG SCRIPT-RETRY-DELAY 1");
    must(s, "SENTINEL SET " MASTER " quorum 1");
    watch_await(events, "-script-error", textf("notification-script%s", cases[_i].error));
    await_no_scripts(s);
    ck_assert_int_eq(text_count(output(s), "run"), cases[_i].runs);
}

TEST(a_script_that_overruns_is_killed_and_waits_for_a_retry)
{
    const struct node *s = notifying("sleep 30");
    struct watch *events = watch_start(s);
    await_no_scripts(s);
    must(s, "SENTINEL DEBUG SCRIPT-MAX-RUNTIME 100");
    must(s, "SENTINEL SET " MASTER " quorum 1");
    watch_await(events, "-script-timeout", "notification-script");
    AWAIT(node_info_number(s, "sentinel_running_scripts") == 0);
    const struct reply *pending = reply_at(must(s, "SENTINEL PENDING-SCRIPTS"), 0);
    ck_assert_str_eq(reply_field(pending, "flags"), "scheduled");
    ck_assert_str_eq(reply_field(pending, "retry-num"), "1");
}

TEST(sixteen_scripts_run_at_once_and_256_wait)
{
    const struct node *s =
        notifying("while [ -e notification-script ] && [ ! -e go ]; do sleep 0.2; done");
    const char *options = "";
    await_no_scripts(s);
    for (int i = 0; i < 20; i++)
        options = textf("%s quorum 1", options);
    must(s, "SENTINEL SET " MASTER "%s", options);
    AWAIT(node_info_number(s, "sentinel_running_scripts") == 16);
    for (int i = 0; i < 15; i++)
        must(s, "SENTINEL SET " MASTER "%s", options);
    ck_assert_int_eq(node_info_number(s, "sentinel_running_scripts"), 16);
    ck_assert_int_eq(node_info_number(s, "sentinel_scripts_queue_length"), 16 + 256);
    file_put(textf("%s/go", s->folder), "\n");
    await_no_scripts(s);
}

TEST(scripts_can_be_set_at_run_time_only_when_that_is_allowed)
{
    struct node *s = notifying("");
    const char *command = "SENTINEL SET " MASTER " client-reconfig-script";
    ck_assert(text_has(ask(s, "%s /bin/true", command)->text, "denied for security reasons"));
    ck_assert_int_eq(node_stop(s), 0);
    node_configure(s, "sentinel deny-scripts-reconfig no");
    node_start(s);
    ck_assert_str_eq(ask(s, "%s /no/such", command)->text,
                     "ERR Client reconfiguration script seems non existing or non executable");
    must(s, "%s /bin/true", command);
    node_restart(s);
    ck_assert_str_eq(master_field(s, MASTER, "client-reconfig-script"), "/bin/true");
}
