/* A hello that is accepted has usable fields, and says the same when written out again. */
#include "fuzz.h"
#include "peer.h"

#include <inttypes.h>

static struct buf checked_text(const struct hello *h)
{
    char id[ID_SIZE];
    REQUIRE(str_is_host(h->host) && str_is_host(h->master_host) && h->name.size > 0);
    REQUIRE(h->port > 0 && h->master_port > 0 && str_to_id(str_of(h->id), id));
    REQUIRE(h->current_epoch >= 0 && h->current_epoch <= EPOCH_MAX);
    REQUIRE(h->config_epoch >= 0 && h->config_epoch <= EPOCH_MAX);
    struct buf text = {0};
    buf_add(&text, h->host);
    buf_printf(&text, ",%u,%s,%" PRId64 ",", h->port, h->id, h->current_epoch);
    buf_add(&text, h->name);
    buf_add(&text, str_of(","));
    buf_add(&text, h->master_host);
    buf_printf(&text, ",%u,%" PRId64, h->master_port, h->config_epoch);
    return text;
}

void fuzz_one(struct str input)
{
    struct hello hello;
    if (!hello_parse(&hello, input))
        return;
    REQUIRE(fuzz_is_inside(hello.host, input) && fuzz_is_inside(hello.name, input) &&
            fuzz_is_inside(hello.master_host, input));
    struct buf first = checked_text(&hello);
    REQUIRE(hello_parse(&hello, buf_str(&first)));
    struct buf second = checked_text(&hello);
    REQUIRE(fuzz_same(buf_str(&first), buf_str(&second)));
    buf_free(&first);
    buf_free(&second);
}
