/* Reads this process's rank, role and job id from the environment variables of its launcher:
 * torchrun, Open MPI, MPICH, PMIx, PALS, Slurm, Kubernetes indexed jobs, DMLC or TF_CONFIG. */
#pragma once

#include "trace/catalog.h"

struct launcher {
    int rank; /* these two are NO_RANK if the launcher doesn't say */
    int local_rank;
    char role[64]; /* these two are empty if it doesn't */
    char job[128];
};

/* `role` overrides the launcher's, unless it is NULL. */
struct launcher launcher_read(const char *role);
