/* usage: bench [-o ours|stock] [-s FLAVOUR] [DRILL...]
 * A missed target is shown, and only a drill that could not be carried out fails the run. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROWS_MAX = 64, LABEL_BYTES = 96, UNIT_BYTES = 16, FAILURE_BYTES = 256 };
enum column { OURS, STOCK, COLUMNS };

/* On stock, some drills are seconds of waiting for its timers, and so can run at the same time. */
enum pace { ALONE, STOCK_WAITS };

struct drill {
    const char *name;
    void (*run)(const struct side *side);
    int masters;
    enum pace pace;
    const char *title;
};

static const struct drill drills[] = {
    {"crash", drill_crash, 1, STOCK_WAITS, "kill -9 the master (200 times; stock 5)"},
    {"freeze", drill_freeze, 1, STOCK_WAITS, "Freeze the master (10 times; stock 5)"},
    {"second", drill_second, 1, STOCK_WAITS, "The new master crashes a second after its promotion"},
    {"healthy", drill_healthy, 1, STOCK_WAITS,
     "Freezes of 0.7 x down-after and dropped connections"},
    {"planned", drill_planned, 1, ALONE, "SENTINEL FAILOVER under 900 writes/s"},
    {"deposed", drill_deposed, 1, STOCK_WAITS, "A deposed master comes back"},
    {"empty", drill_empty, 1, STOCK_WAITS, "A crashed master is restarted empty after 100 ms"},
    {"size", drill_size, 1, ALONE, "The program"},
    {"idle", drill_idle, 1, ALONE, "Start and idle, 1 master"},
    {"lookups", drill_lookups, 1, ALONE, "Address look-ups from 50 clients"},
    {"cut", drill_cut, 1, STOCK_WAITS, "Master, one sentinel and a writer cut off for 10 s"},
    {"candidate", drill_candidate, 1, STOCK_WAITS,
     "The candidate that got the votes is lost (cap 10 s)"},
    {"stall", drill_stall, 1, STOCK_WAITS, "All sentinels frozen for 3 s, then a crash (cap 20 s)"},
    {"patient", drill_patient, 1, STOCK_WAITS,
     "kill -9 the master at the default down-after of 30 s"},
    {"single", drill_single, 1, ALONE, "Single calls to ours and stock in turn, 1 master"},
    {"calls", drill_calls, 1, ALONE, "Loading, broadcasts and floods, 1 master"},
    {"idle100", drill_idle, 100, ALONE, "Start and idle, 100 masters"},
    {"crash100", drill_mass_crash, 100, ALONE, "100 masters crash together (cap 20 s)"},
    {"freeze100", drill_mass_freeze, 100, ALONE, "100 masters freeze together (cap 20 s)"},
    {"mixed100", drill_mass_mixed, 100, ALONE,
     "100 masters crash; one sentinel is stock, and our two are timed"},
    {"idle1000", drill_idle, 1000, ALONE, "Start and idle, 1,000 masters"},
    {"crash1000", drill_mass_crash, 1000, ALONE, "1,000 masters crash together (cap 20 s)"},
    {"freeze1000", drill_mass_freeze, 1000, ALONE, "1,000 masters freeze together (cap 20 s)"},
    {"mixed1000", drill_mass_mixed, 1000, ALONE, "The same mixed group, with 1,000 masters"},
    {"single1000", drill_single, 1000, ALONE, "Single calls, 1,000 masters"},
    {"calls1000", drill_calls, 1000, ALONE, "Loading, broadcasts and floods, 1,000 masters"},
};

struct row {
    char label[LABEL_BYTES], unit[UNIT_BYTES];
    struct target target;
    struct figure figure[COLUMNS];
    bool measured[COLUMNS];
};

/* One for each drill, in memory shared with the drills' processes. */
struct sheet {
    struct row row[ROWS_MAX];
    int rows;
    bool begun[COLUMNS];
    char failure[COLUMNS][FAILURE_BYTES];
    enum column column;
};

static const char *const column_names[COLUMNS] = {"ours", "stock"};
static struct sheet *sheets;
static struct sheet *sheet; /* of the drill in hand */

static struct {
    int met, missed, failed;
} score;

void report(const char *label, struct figure figure, const char *unit, struct target target)
{
    int index = 0;
    while (index < sheet->rows && !text_is(sheet->row[index].label, label))
        index++;
    if (index == ROWS_MAX)
        harness_fail("too many figures in one drill");
    sheet->rows += index == sheet->rows;
    struct row *row = &sheet->row[index];
    snprintf(row->label, sizeof row->label, "%s", label);
    snprintf(row->unit, sizeof row->unit, "%s", unit);
    row->target = target;
    row->figure[sheet->column] = figure;
    row->measured[sheet->column] = true;
}

void report_of_stock(const char *label, struct figure figure, const char *unit,
                     struct target target)
{
    sheet->column = STOCK;
    report(label, figure, unit, target);
    sheet->column = OURS;
}

void samples_add(struct samples *samples, struct figure figure)
{
    if (samples->count == SAMPLES_MAX)
        harness_fail("too many samples");
    int place = samples->count++;
    for (; place > 0 && samples->sample[place - 1].value > figure.value; place--)
        samples->sample[place] = samples->sample[place - 1];
    samples->sample[place] = figure;
}

struct figure percentile(const struct samples *samples, int percent)
{
    const int rank = (samples->count * percent + 99) / 100;
    return samples->sample[rank > 0 ? rank - 1 : 0];
}

void sleep_up_to_ms(int longest_ms)
{
    static uint64_t chance;
    if (!chance)
        chance = (uint64_t)getpid();
    sleep_ms(random_below(&chance, longest_ms * 1000) / 1e3);
}

/* Three significant digits, or the whole number. */
static const char *number_text(double value)
{
    return value >= 100 ? textf("%.0f", value) : textf("%.3g", value);
}

static const char *figure_text(const struct row *row, enum column column)
{
    const struct figure figure = row->figure[column];
    if (!row->measured[column])
        return "-";
    return textf("%s%s %s", figure.capped ? "> " : "", number_text(figure.value), row->unit);
}

static bool is_relative(struct target target)
{
    return target.bound == AT_MOST_OF_STOCK || target.bound == AT_LEAST_OF_STOCK;
}

static bool is_ceiling(struct target target)
{
    return target.bound == AT_MOST || target.bound == AT_MOST_OF_STOCK;
}

static const char *target_text(const struct row *row)
{
    if (row->target.bound == NO_TARGET)
        return "";
    return textf("%s %s %s", is_ceiling(row->target) ? "<=" : ">=", number_text(row->target.limit),
                 is_relative(row->target) ? "x stock" : row->unit);
}

static const char *judge(const struct row *row)
{
    const struct target target = row->target;
    if (target.bound == NO_TARGET || !row->measured[OURS] ||
        (is_relative(target) && !row->measured[STOCK]))
        return "";
    const struct figure ours = row->figure[OURS];
    const double limit = target.limit * (is_relative(target) ? row->figure[STOCK].value : 1);
    const bool met = is_ceiling(target) ? ours.value <= limit && !ours.capped : ours.value >= limit;
    score.met += met;
    score.missed += !met;
    return met ? "met" : "MISSED";
}

static void print_line(const char *label, const char *ours, const char *stock, const char *ratio,
                       const char *target, const char *verdict)
{
    printf("  %-47s %13s %13s %10s  %-15s %s\n", label, ours, stock, ratio, target, verdict);
}

static void print_row(const struct row *row)
{
    const char *ratio = "";
    if (row->measured[OURS] && row->measured[STOCK] && row->figure[STOCK].value > 0)
        ratio = textf("%s%.2g", row->figure[STOCK].capped ? "< " : "",
                      row->figure[OURS].value / row->figure[STOCK].value);
    print_line(row->label, figure_text(row, OURS), figure_text(row, STOCK), ratio, target_text(row),
               judge(row));
}

static void give_up(const char *message)
{
    snprintf(sheet->failure[sheet->column], FAILURE_BYTES, "%s", message);
    _exit(EXIT_FAILURE);
}

static void perform(const void *argument)
{
    const struct drill *drill = argument;
    harness_on_failure(give_up);
    drill->run(&(struct side){sheet->column == STOCK, drill->masters});
}

static bool is_wanted(enum column column, const char *only)
{
    return !only || text_is(only, column_names[column]);
}

static void run_once(int index, enum column column)
{
    sheet = &sheets[index];
    if (sheet->begun[column])
        return;
    sheet->begun[column] = true;
    sheet->column = column;
    if (attempt(perform, &drills[index]) == ATTEMPT_FAILED && !*sheet->failure[column])
        snprintf(sheet->failure[column], FAILURE_BYTES, "the drill's process died");
}

static void wait_for_stock_together(const bool chosen[])
{
    for (int i = 0; i < COUNT_OF(drills); i++) {
        if (chosen[i] && drills[i].pace == STOCK_WAITS && fork() == 0) {
            run_once(i, STOCK);
            _exit(EXIT_SUCCESS);
        }
    }
    while (wait(NULL) != -1)
        continue;
}

static void run_drill(int index, const char *only)
{
    printf("%s: %s\n", drills[index].name, drills[index].title);
    for (enum column column = OURS; column < COLUMNS; column++) {
        if (is_wanted(column, only))
            run_once(index, column);
        if (*sheets[index].failure[column]) {
            printf("  %s FAILED: %s\n", column_names[column], sheets[index].failure[column]);
            score.failed++;
        }
    }
    for (int i = 0; i < sheets[index].rows; i++)
        print_row(&sheets[index].row[i]);
}

static bool answers_to(const struct drill *drill, const char *name)
{
    return text_is(name, drill->name) || (text_is(name, "quick") && drill->masters == 1);
}

static _Noreturn void usage(void)
{
    fprintf(stderr, "usage: bench [-o ours|stock] [-s redis6|redis8|valkey9] [DRILL...]\n");
    for (int i = 0; i < COUNT_OF(drills); i++)
        fprintf(stderr, "  %-11s %s\n", drills[i].name, drills[i].title);
    fprintf(stderr, "  %-11s %s\n", "quick", "Every drill with one master");
    exit(2);
}

static void choose_drills(char *const names[], bool chosen[])
{
    for (int i = 0; i < COUNT_OF(drills); i++)
        chosen[i] = !*names;
    for (; *names; names++) {
        bool known = false;
        for (int i = 0; i < COUNT_OF(drills); i++)
            if (answers_to(&drills[i], *names))
                known = chosen[i] = true;
        if (!known)
            usage();
    }
}

static const char *version_of(const char *program)
{
    const char *line = run(ARGV(program, "--version")).out;
    const char *detail = strstr(line, " sha=");
    return textf("%.*s", (int)(detail ? (size_t)(detail - line) : strcspn(line, "\n")), line);
}

static void print_heading(const void *unused)
{
    (void)unused;
    printf("Ours: %s. Stock: %s. Servers: %s.\n", version_of(our_program()),
           version_of(stock_program()), version_of(server_program()));
    printf("%ld cores:%s\n\n", sysconf(_SC_NPROCESSORS_ONLN),
           info_field(file_text("/proc/cpuinfo"), "model name\t"));
    print_line("", "ours", "stock", "ours/stock", "target", "");
}

int main(int argc, char **argv)
{
    const char *only = NULL;
    for (int option = 0; (option = getopt(argc, argv, "o:s:")) != -1;) {
        if (option == 'o' && (text_is(optarg, "ours") || text_is(optarg, "stock")))
            only = optarg;
        else if (option == 's' && flavour_program(optarg))
            setenv("STOCK_SENTINEL", flavour_program(optarg), 1);
        else
            usage();
    }
    bool chosen[COUNT_OF(drills)];
    choose_drills(argv + optind, chosen);
    sheets = mmap(NULL, COUNT_OF(drills) * sizeof *sheets, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (sheets == MAP_FAILED)
        harness_fail("out of memory");

    setvbuf(stdout, NULL, _IOLBF, 0);
    const double start_ms = clock_ms();
    attempt(print_heading, NULL);
    if (is_wanted(STOCK, only))
        wait_for_stock_together(chosen);
    for (int i = 0; i < COUNT_OF(drills); i++)
        if (chosen[i])
            run_drill(i, only);
    printf("\n%d targets met, %d missed, %d runs failed, in %.0f s.\n", score.met, score.missed,
           score.failed, (clock_ms() - start_ms) / 1e3);
    return score.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
