/* Turns a list of up to 11 types into parameters (`T1 a1, T2 a2`) or arguments (`a1, a2`). */
#pragma once

#define PARAMETERS(...) FOR_TYPES(AS_PARAMETER, __VA_ARGS__)
#define ARGUMENTS(...) FOR_TYPES(AS_ARGUMENT, __VA_ARGS__)

/* `first`, then the others if there are any. */
#define LIST(...) LIST_(__VA_ARGS__)
#define LIST_(first, ...) first __VA_OPT__(, ) __VA_ARGS__

#define AS_PARAMETER(type, name) type name
#define AS_ARGUMENT(type, name) name

/* clang-format off */
#define FOR_TYPES(F, ...) __VA_OPT__(EACH_1(F, __VA_ARGS__))
#define EACH_1(F, type, ...) F(type, a1) __VA_OPT__(, EACH_2(F, __VA_ARGS__))
#define EACH_2(F, type, ...) F(type, a2) __VA_OPT__(, EACH_3(F, __VA_ARGS__))
#define EACH_3(F, type, ...) F(type, a3) __VA_OPT__(, EACH_4(F, __VA_ARGS__))
#define EACH_4(F, type, ...) F(type, a4) __VA_OPT__(, EACH_5(F, __VA_ARGS__))
#define EACH_5(F, type, ...) F(type, a5) __VA_OPT__(, EACH_6(F, __VA_ARGS__))
#define EACH_6(F, type, ...) F(type, a6) __VA_OPT__(, EACH_7(F, __VA_ARGS__))
#define EACH_7(F, type, ...) F(type, a7) __VA_OPT__(, EACH_8(F, __VA_ARGS__))
#define EACH_8(F, type, ...) F(type, a8) __VA_OPT__(, EACH_9(F, __VA_ARGS__))
#define EACH_9(F, type, ...) F(type, a9) __VA_OPT__(, EACH_10(F, __VA_ARGS__))
#define EACH_10(F, type, ...) F(type, a10) __VA_OPT__(, F(__VA_ARGS__, a11))
/* clang-format on */
