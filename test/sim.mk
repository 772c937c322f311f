# make sim SEEDS=1000000 JOBS=2   that many seeds, from FIRST; failures by kind, and what was covered
# make sim FIRST=1000000000       seeds from there on are storms, with several faults at once
# make sim SEED=7                 one seed's timeline; WIRE=1 adds every message
# make sim-mutants                breaks the logic in each way of test/sim_mutants.txt
# make sim-report                 the crash drill off loopback, and the idle cost per master
# make sim-blocks                 the same, also counting the basic blocks that the daemon runs

SEEDS ?= 10000
FIRST ?= 1

# The simulator has objects of its own, as optimising across files makes it a good deal faster.
SIM = $(BUILD)/sim/sim
SIM_FLAGS ?= -flto=auto
SIM_LOGIC = $(filter-out net.c os.c sentinel.c cli.c,$(SOURCES))
SIM_WORLD = $(filter-out test/sim_main.c test/sim_model.c test/sim_report.c,$(wildcard test/sim_*.c))
sim_objects = $(patsubst %.c,$(BUILD)/sim/%.o,$(sort $(1)))

.PHONY: sim sim-blocks sim-mutants sim-report

sim: $(SIM)
	@$(SIM) $(if $(SEED),$(if $(WIRE),-w,-t) $(SEED),-j $(or $(JOBS),1) $(FIRST) $(SEEDS))

sim-report: $(SIM)
	@$(SIM) -r

sim-blocks:
	@$(MAKE) --no-print-directory sim-report BUILD=$(BUILD)/blocks \
		SIM_FLAGS='$$(if $$(filter test/%,$$<),,-fsanitize-coverage=trace-pc)'

sim-mutants:
	@MAKE='$(MAKE)' sh test/sim_mutants.sh $(or $(JOBS),1) $(MUTANT)

$(BUILD)/sim/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(STD) $(WARNINGS) -I. $(CPPFLAGS) $(CFLAGS) $(SIM_FLAGS) -c -o $@ $<

$(call sim_objects,$(wildcard test/sim_*.c)): $(wildcard test/sim*.h)

$(SIM): $(call sim_objects,$(SIM_LOGIC) $(SIM_WORLD) test/sim_main.c test/sim_report.c)
	$(CC) $(CFLAGS) $(SIM_FLAGS) $(LDFLAGS) -o $@ $^

# Tests of the model server, and of fixed seeds, are linked with the simulator's net and os.
$(BUILD)/test/cluster_model $(BUILD)/test/unit_sim: $(BUILD)/test/%: $(BUILD)/test/%.o \
		$(patsubst %.c,$(BUILD)/%.o,$(SIM_LOGIC) $(SIM_WORLD) test/sim_model.c) \
		$(BUILD)/test/libsupport.a $(BUILD)/test/libharness.a
	$(TEST_LINK) $(CHECK_LIBS)
