/* `conformance` lists the cases with their needs; `conformance NAME...` runs them. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/shim/conformance/support/case.h"

enum { MAX_CASES = 256, CASE_TIMEOUT_S = 40 };

static struct test_case {
    const char *name, *needs;
    void (*run)(void);
} cases[MAX_CASES];
static size_t case_count;
static atomic_int failures;

void case_add(const char *name, const char *needs, void (*run)(void))
{
    cases[case_count++] = (struct test_case){name, needs, run};
}

static void fail(const char *file, int line, const char *text, uint64_t actual,
                 const char *relation, uint64_t expected)
{
    enum { MAX_REPORTS = 100 };
    if (failures++ < MAX_REPORTS)
        printf("  %s:%d: %s is %lu, %s %lu\n", file, line, text, actual, relation, expected);
}

void expect_equal(uint64_t actual, uint64_t expected, const char *text, const char *file, int line)
{
    if (actual != expected)
        fail(file, line, text, actual, "not", expected);
}

void expect_at_most(uint64_t actual, uint64_t most, const char *text, const char *file, int line)
{
    if (actual > most)
        fail(file, line, text, actual, "over", most);
}

static void run_case(const struct test_case *test)
{
    int failures_before = failures;
    printf("%s\n", test->name);
    alarm(CASE_TIMEOUT_S);
    OK(cuCtxSetCurrent(gpu.ctx));
    *gpu.mailbox = 0;
    mempool_trim();
    test->run();
    if (failures != failures_before)
        printf("FAILED %s\n", test->name);
}

static const struct test_case *case_named(const char *name)
{
    for (size_t i = 0; i < case_count; i++)
        if (strcmp(cases[i].name, name) == 0)
            return &cases[i];
    fprintf(stderr, "conformance: no case is named %s\n", name);
    exit(2);
}

int main(int count, char **names)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count == 1) {
        for (size_t i = 0; i < case_count; i++)
            printf("%s %s\n", cases[i].name, cases[i].needs);
        return 0;
    }
    cases_churn &= !strstr(case_named(names[1])->needs, "helper");
    OK(cuInit(0));
    gpu = gpu_open_primary(0);
    if (failures)
        return 1;
    for (int i = 1; i < count; i++) {
        OK(cuCtxSetCurrent(gpu.ctx));
        /* A case that shares memory ends the arena's use, so the rest get a new process. */
        if (cases_churn && !churn_reaches_arena() && i > 1 && !failures) {
            names[i - 1] = names[0];
            execv("/proc/self/exe", names + i - 1);
        }
        EXPECT(!cases_churn || i > 1 || churn_reaches_arena());
        run_case(case_named(names[i]));
    }
    return failures != 0;
}
