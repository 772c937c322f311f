/* Model servers on their own, for a test that cannot include the daemon's headers. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include <stdbool.h>

enum { MODEL_SERVERS = 3, MODEL_CLIENTS = 3 };

/* Starts the servers as empty masters. */
void model_begin(bool append_only, bool redis6);
void model_end(void);
void model_kill(int server);
void model_wipe(int server); /* deletes its RDB file */
void model_start(int server);
void model_rest(int seconds);
const char *model_ip(int server);
int model_port(int server);

/* Sends an inline command, unless NULL, on one of a server's connections, which is dialled if need
 * be. Returns the bytes that come within half a second; if none, "" or, if it is closed, NULL. */
const char *model_ask(int server, int client, const char *command);

#endif
