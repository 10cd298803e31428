/* The catalog: shared between threads, written out and read back, and the user's own line. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "trace/format/format.h"
#include "trace/read/parse.h"

enum { THREADS = 4, STACKS_EACH = 2000 };

/* Reads lines into `copy`, and checks that each stack comes after what it cites. */
static void read_lines(const struct text_buffer *text, struct catalog *copy)
{
    struct text_buffer values = {0};
    for (char *at = text->data, *end; at < text->data + text->size; at = end + 1) {
        end = memchr(at, '\n', text->data + text->size - at);
        struct parse_error fault;
        const char *kind;
        *end = '\0';
        const struct value *line = parse_line(&values, at, end - at, &kind, &fault);
        assert_non_null(line);
        int table = find_word(kind, table_words, CATALOG_TABLES);
        assert_true(table < 0 ? parse_start(line, copy, &fault)
                              : parse_entry(line, table, copy, &fault));
        if (table == TABLE_STACK)
            assert_true(*catalog_user_line(copy, catalog_last_id(copy, TABLE_STACK)).file);
    }
    free(values.data);
}

static void *add_stacks(void *catalog)
{
    for (uint32_t line = 1; line <= STACKS_EACH; line++) {
        struct python_frame frame = {catalog_add_function(catalog, "train.py", "main"), line};
        catalog_add_stack(catalog, catalog_add_python(catalog, &frame, 1), 0);
    }
    return NULL;
}

static void entries_added_by_many_threads_are_written_before_what_cites_them(void **state)
{
    (void)state;
    struct catalog catalog = {0}, copy = {0};
    struct catalog_cursor cursor = {0};
    struct text_buffer text = {0};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_stacks, &catalog), 0);
    while (cursor.last_id[TABLE_STACK] < THREADS * STACKS_EACH)
        format_catalog(&text, &catalog, &cursor);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    read_lines(&text, &copy);
    uint64_t line_sum = 0;
    for (uint32_t id = 1; id <= THREADS * STACKS_EACH; id++)
        line_sum += catalog_user_line(&copy, id).line;
    assert_int_equal(line_sum, THREADS * STACKS_EACH * (STACKS_EACH + 1) / 2);
    catalog_clear(&catalog);
    catalog_clear(&copy);
    free(text.data);
}

static void any_bytes_survive_the_trace(void **state)
{
    (void)state;
    const char *odd = "/caf\xe9/\xe6\x97\xa5\"\n\xed\xa0\x80\xf0\x9f\x98\x80\xc0\xaf\xe2\x82";
    struct catalog catalog = {0}, copy = {0};
    struct text_buffer text = {0};
    format_start(&text, &(struct process_info){.host = odd,
                                               .argv = &odd,
                                               .argc = 1,
                                               .rank = 3,
                                               .local_rank = NO_RANK,
                                               .limit_bytes = 7});
    uint32_t module = catalog_add_module(&catalog, odd, "ab12");
    catalog_add_native(&catalog, &(struct native_frame){0x1234, module}, 1);
    catalog_add_scope(&catalog, "inner", catalog_add_scope(&catalog, odd, 0));
    catalog_set_device(&catalog, 5, &(struct device_info){"GPU-1", odd, 80});
    format_catalog(&text, &catalog, &(struct catalog_cursor){0});
    read_lines(&text, &copy);
    if (!copy.process)
        abort();

    const char *texts[] = {copy.process->host, copy.process->argv[0],
                           catalog_module(&copy, 1)->path,
                           catalog_scope(&copy, catalog_scope(&copy, 2)->parent)->name,
                           catalog_device(&copy, 5)->name};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_non_null(strstr(texts[i], "/caf\\xe9/\xe6\x97\xa5"));
        char *bytes = text_to_bytes(texts[i]);
        assert_string_equal(bytes, odd);
        free(bytes);
    }
    assert_int_equal(copy.process->rank, 3);
    assert_int_equal(copy.process->local_rank, NO_RANK);
    assert_int_equal(copy.process->limit_bytes, 7);
    assert_int_equal(catalog_native(&copy, 1)->frames[0].offset, 0x1234);
    assert_string_equal(catalog_device(&copy, 4)->uuid, "");
    catalog_clear(&catalog);
    catalog_clear(&copy);
    free(text.data);
}

static void the_longest_start_line_is_one_that_the_reader_takes(void **state)
{
    (void)state;
    static char controls[2 * CATALOG_MAX_TEXT];
    memset(controls, 1, sizeof controls - 1);
    const char *argv[2 * CATALOG_MAX_ARGUMENTS];
    for (size_t i = 0; i < COUNT_OF(argv); i++)
        argv[i] = controls;
    struct text_buffer text = {0};
    format_start(&text, &(struct process_info){controls, controls, controls, controls, controls,
                                               controls, argv, .argc = COUNT_OF(argv)});
    assert_in_range(text.size, CATALOG_MAX_TEXT, MAX_LINE_BYTES);
    free(text.data);
}

/* The files are innermost first, and end with NULL. */
static uint32_t own_frame(const char *const *files)
{
    struct catalog catalog = {0};
    struct python_frame frames[8];
    uint32_t depth = 0;
    for (; files[depth]; depth++)
        frames[depth] = (struct python_frame){catalog_add_function(&catalog, files[depth], "f"), 1};
    uint32_t stack = catalog_add_stack(&catalog, catalog_add_python(&catalog, frames, depth), 0);
    uint32_t own = catalog_user_line(&catalog, stack).depth;
    catalog_clear(&catalog);
    return own;
}

#define OWN_FRAME(...) own_frame((const char *const[]){__VA_ARGS__, NULL})
#define PACKAGES "/opt/env/lib/python3.12/site-packages/"

static void the_own_line_is_the_users_else_a_packages_else_the_innermost(void **state)
{
    (void)state;
    const char *torch = PACKAGES "torch/nn/linear.py", *vision = PACKAGES "torchvision/resnet.py";
    const char *library = "/usr/lib/python3.12/contextlib.py";
    assert_int_equal(OWN_FRAME(torch, vision, library, "/home/a/torch/train.py", "main.py"), 3);
    assert_int_equal(OWN_FRAME("/tmp/torchinductor_a/x/c1.py", torch, "<stdin>"), 2);
    assert_int_equal(OWN_FRAME(torch, vision, "<frozen runpy>", "/opt/env/bin/serve"), 1);
    assert_int_equal(OWN_FRAME(torch, library), 0);
    assert_null(catalog_user_line(&(struct catalog){0}, 7).file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_added_by_many_threads_are_written_before_what_cites_them),
        cmocka_unit_test(any_bytes_survive_the_trace),
        cmocka_unit_test(the_longest_start_line_is_one_that_the_reader_takes),
        cmocka_unit_test(the_own_line_is_the_users_else_a_packages_else_the_innermost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
