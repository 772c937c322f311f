#include "sim_model.h"

#include "sim.h"

static struct conn *clients[MODEL_SERVERS][MODEL_CLIENTS];

void sim_count(struct str what)
{
    (void)what;
}

void model_begin(bool append_only, bool redis6)
{
    sim_begin(0, TRACE_NOTHING);
    world_build(0, 1, MODEL_SERVERS, false);
    world.old_servers = redis6;
    for (int i = 0; i < MODEL_SERVERS; i++) {
        world.servers[i].configured = (struct upstream){0};
        world.servers[i].persistence = append_only ? PERSIST_AOF : PERSIST_RDB;
        model_start(i);
    }
}

void model_end(void)
{
    world_free();
}

void model_kill(int server)
{
    server_kill(&world.servers[server], false);
}

void model_wipe(int server)
{
    world.servers[server].saved = (struct image){0};
}

void model_start(int server)
{
    server_start(&world.servers[server]);
}

void model_rest(int seconds)
{
    sim_run(world.now_us + SECONDS(seconds));
}

const char *model_ip(int server)
{
    return sim_ip(world.servers[server].process.host);
}

int model_port(int server)
{
    return world.servers[server].process.port;
}

static void ignore(struct conn *conn, enum conn_event event)
{
    (void)conn, (void)event;
}

const char *model_ask(int server, int client, const char *command)
{
    struct conn **conn = &clients[server][client];
    if (command && (!*conn || ((struct end *)*conn)->closed))
        *conn = net_connect(&world.console, model_ip(server), (uint16_t)model_port(server), ignore,
                            NULL);
    if (command) {
        buf_drop(&(*conn)->in, (*conn)->in.size);
        operator_write(*conn, str_of(command));
    }
    sim_run(world.now_us + MS(500));
    const size_t size = (*conn)->in.size;
    (*conn)->in.size = 0;
    return size > 0 ? (*conn)->in.data : ((struct end *)*conn)->closed ? NULL : "";
}
