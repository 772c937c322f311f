/* `sentinel status` and `sentinel call`: a client of a running sentinel. */
#ifndef CLI_H
#define CLI_H

#define CLI_USAGE                                                                                  \
    "       sentinel status [--json] [--user NAME] [--password-file FILE] [HOST:PORT]\n"           \
    "       sentinel call [--user NAME] [--password-file FILE] HOST:PORT WORD...\n"

/* argv[0] is "status" or "call". Needs nothing set up, and returns the exit status. */
int cli_main(int argc, char *argv[]);

#endif
