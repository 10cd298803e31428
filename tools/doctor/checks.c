#include "tools/doctor/checks.h"

#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "tools/doctor/driver_probe.h"
#include "tools/doctor/trial.h"

static const char *const probe_argv[] = {"/proc/self/exe", "doctor", "--probe", NULL};

/* Takes the size as its argument. */
static const char python_probe[] =
    "import ctypes as c, sys\n"
    "cuda, context, block = c.CDLL('libcuda.so.1'), c.c_void_p(), c.c_uint64()\n"
    "cuda.cuInit(0); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)\n"
    "cuda.cuCtxSetCurrent(context); cuda.cuMemAlloc_v2(c.byref(block), "
    "c.c_size_t(int(sys.argv[1])))\n"
    "print('Python', sys.version.split()[0])";

#define NO_TORCH "none"
static const char torch_probe[] =
    "import importlib.util\n"
    "torch = importlib.util.find_spec('torch') and importlib.import_module('torch')\n"
    "if torch and torch.version.cuda: torch.empty(1, device='cuda'); print('PyTorch', "
    "torch.__version__)\n"
    "else: print('" NO_TORCH "')";

static bool add(findings *all, const char *check, enum verdict verdict, char *detail,
                const char *remedy)
{
    *ARRAY_PUSH(all) = (struct finding){check, verdict, detail, remedy};
    return verdict == VERDICT_OK;
}

static bool add_problem(findings *all, const char *check, const char *detail, const char *remedy)
{
    return add(all, check, VERDICT_PROBLEM, must_strdup(detail), remedy);
}

static bool skip(findings *all, const char *check, const char *needed)
{
    return add(all, check, VERDICT_SKIPPED, must_format("needs %s", needed), NULL);
}

static bool check_settings(findings *all)
{
    struct options options;
    struct option_error error;
    options_warn_of_unknown();
    if (!options_from_environment(&options, &error))
        return add_problem(all, "settings", error.text, "correct or unset it");
    return add(all, "settings", VERDICT_OK, must_strdup("the MEMPOOL_* values are valid"), NULL);
}

static bool check_driver(findings *all)
{
    struct trial trial = trial_run(TRIAL_PLAIN, probe_argv);
    if (!trial.succeeded)
        return add_problem(all, "driver", trial.said,
                           "see that nvidia-smi works and shows CUDA 12.0 or later, that "
                           "CUDA_VISIBLE_DEVICES leaves a device, and that a container has --gpus");
    return add(all, "driver", VERDICT_OK, must_strdup(trial.said), NULL);
}

static bool check_hook(findings *all)
{
    struct trial trial = trial_run(TRIAL_SHIM, probe_argv);
    if (!trial.succeeded || !trial.saw_probe)
        return add_problem(all, "hook",
                           trial.succeeded ? "an allocation didn't reach the trace" : trial.said,
                           "try with nothing else in LD_PRELOAD and with room in TMPDIR; if that "
                           "doesn't help, install mempool again");
    return add(all, "hook", VERDICT_OK, must_strdup("a real allocation reached the trace"), NULL);
}

static bool check_python(findings *all, const char *python)
{
    char *size = must_format("%d", PROBE_BYTES);
    struct trial trial =
        trial_run(TRIAL_SHIM, (const char *[]){python, "-c", python_probe, size, NULL});
    free(size);
    if (!trial.found)
        return add(all, "python", VERDICT_ABSENT, must_strdup(trial.said),
                   "if you use Python, name it with --python");
    if (!trial.succeeded)
        return add_problem(all, "python", trial.said, "name your Python with --python");
    if (!trial.saw_python_frames)
        return add(all, "python", VERDICT_PROBLEM,
                   must_format("%s: its lines don't reach the trace", trial.said),
                   "use CPython 3.10 to 3.15");
    return add(all, "python", VERDICT_OK, must_format("%s: its lines reach the trace", trial.said),
               NULL);
}

static bool check_torch(findings *all, const char *python)
{
    struct trial trial = trial_run(TRIAL_SHIM, (const char *[]){python, "-c", torch_probe, NULL});
    if (!trial.succeeded)
        return add_problem(all, "pytorch", trial.said,
                           "see whether PyTorch can make a CUDA tensor without mempool");
    if (strcmp(trial.said, NO_TORCH) == 0)
        return add(all, "pytorch", VERDICT_ABSENT,
                   must_format("%s has no PyTorch for CUDA", python),
                   "if another Python has, name it with --python");
    if (!trial.saw_tensor)
        return add(all, "pytorch", VERDICT_PROBLEM,
                   must_format("%s: only blocks reach the trace, not tensors", trial.said),
                   "use an official build with its native allocator; see PYTORCH_CUDA_ALLOC_CONF");
    return add(all, "pytorch", VERDICT_OK,
               must_format("%s: its tensors reach the trace", trial.said), NULL);
}

static bool check_cupti(findings *all)
{
    if (!trial_run(TRIAL_AUDIT, probe_argv).audit_agreed)
        return add(all, "cupti", VERDICT_ABSENT, must_strdup("it didn't confirm an allocation"),
                   "only MEMPOOL_AUDIT needs it: put the folder of libcupti.so in LD_LIBRARY_PATH, "
                   "and run no other profiler");
    return add(all, "cupti", VERDICT_OK, must_strdup("it agrees with the trace"), NULL);
}

static bool check_nsys(findings *all)
{
    struct trial trial = trial_run(TRIAL_PLAIN, (const char *[]){"nsys", "--version", NULL});
    if (!trial.succeeded)
        return add(all, "nsys", VERDICT_ABSENT, must_strdup(trial.said),
                   "only the NVTX ranges need it: install Nsight Systems, and put nsys in PATH");
    return add(all, "nsys", VERDICT_OK, must_strdup(trial.said), NULL);
}

findings run_checks(const char *python)
{
    findings all = {0};
    check_settings(&all);
    bool hooked = check_driver(&all) ? check_hook(&all) : skip(&all, "hook", "the driver");
    bool has_python = hooked ? check_python(&all, python) : skip(&all, "python", "the hook");
    if (has_python)
        check_torch(&all, python);
    else
        skip(&all, "pytorch", "Python");
    if (hooked)
        check_cupti(&all);
    else
        skip(&all, "cupti", "the hook");
    check_nsys(&all);
    return all;
}
