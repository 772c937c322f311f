/* Health: whether each group could fail over now, why not, and what puts it at risk. The text
 * report, the JSON report and the metrics are all drawn from the same facts. */
#ifndef STATUS_H
#define STATUS_H

#include "sentinel.h"

enum status_format { STATUS_TEXT, STATUS_JSON, STATUS_METRICS };

/* Appends the report. True if every group could fail over now. */
bool status_report(struct sentinel *s, enum status_format format, struct buf *out);
/* Appends the whole HTTP response to a request line: /metrics or /healthz. */
void status_serve(struct sentinel *s, struct str request_line, struct buf *out);

/* Appends text with its control characters and stray bytes escaped to suit the format. */
void status_escape(struct buf *out, enum status_format format, const char *text);
/* "ok", "sdown" or "odown". */
const char *status_word(const struct group *g);

#endif
