#include "trace/record/identity/launcher.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/units.h"

/* Innermost first: torchrun may run under mpirun, and either under Slurm or Kubernetes. */
static const struct {
    const char *rank, *local_rank;
} launchers[] = {
    {"RANK", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "MPI_LOCALRANKID"},
    {"PMIX_RANK", NULL},
    {"PALS_RANKID", "PALS_LOCAL_RANKID"},
    {"DMLC_TASK_ID", NULL},
    {"SLURM_PROCID", "SLURM_LOCALID"},
    {"JOB_COMPLETION_INDEX", NULL},
};

static const char *text_of(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    return text && *text ? text : NULL;
}

static int number_of(const char *variable)
{
    const char *text = text_of(variable);
    uint64_t number;
    return text && parse_count(text, &number) && number <= INT_MAX ? (int)number : NO_RANK;
}

/* srun and PALS also set PMIX_RANK or PMI_RANK, but give the local rank under their own names. */
static void read_ranks(struct launcher *launcher)
{
    for (size_t i = 0; i < COUNT_OF(launchers) && launcher->local_rank == NO_RANK; i++) {
        int rank = number_of(launchers[i].rank);
        if (launcher->rank == NO_RANK)
            launcher->rank = rank;
        if (rank != NO_RANK && rank == launcher->rank)
            launcher->local_rank = number_of(launchers[i].local_rank);
    }
}

static void read_tf_config(struct launcher *launcher)
{
    const char *text = text_of("TF_CONFIG"), *type;
    json_t *config = text ? json_loads(text, 0, NULL) : NULL;
    int index;
    if (config &&
        json_unpack(config, "{s:{s:s,s:i}}", "task", "type", &type, "index", &index) == 0) {
        snprintf(launcher->role, sizeof launcher->role, "%s", type);
        launcher->rank = index < 0 ? NO_RANK : index;
    }
    json_decref(config);
}

/* Processes that share a job id count as one run, so an id that outlives the run is worse than
 * none: a Slurm job or a step of one task may be a shell, in which many runs follow each other. */
static void read_job(struct launcher *launcher)
{
    const char *job = text_of("SLURM_JOB_ID"), *step = text_of("SLURM_STEP_ID");
    if (job && step && number_of("SLURM_STEP_NUM_TASKS") > 1) {
        snprintf(launcher->job, sizeof launcher->job, "%s.%s", job, step);
        return;
    }
    static const char *const variables[] = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                                            "PMI_JOBID", "PALS_APID", "TORCHELASTIC_RUN_ID"};
    for (size_t i = 0; i < COUNT_OF(variables) && !*launcher->job; i++) {
        job = text_of(variables[i]);
        if (job && strcmp(job, "none") != 0) /* torchrun's default */
            snprintf(launcher->job, sizeof launcher->job, "%s", job);
    }
}

struct launcher launcher_read(const char *role)
{
    struct launcher launcher = {.rank = NO_RANK, .local_rank = NO_RANK};
    read_tf_config(&launcher);
    read_ranks(&launcher);
    read_job(&launcher);

    if (!role)
        role = text_of("DMLC_ROLE");
    const char *torchrun_role = text_of("ROLE_NAME");
    if (!role && torchrun_role && text_of("TORCHELASTIC_RUN_ID") &&
        strcmp(torchrun_role, "default") != 0)
        role = torchrun_role;
    if (role)
        snprintf(launcher.role, sizeof launcher.role, "%s", role);
    return launcher;
}
