#include "tests/runtime/file/gguf_builder.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct builder file;

static struct model_file *open_saved(void) {
    builder_save(&file, "m.gguf");
    struct model_file *gguf;
    assert_int_equal(model_file_open("m.gguf", &gguf, NULL), DS4P_OK);
    return gguf;
}

static void assert_refused(const char *path, ds4p_status expected, const char *wanted) {
    struct model_file *gguf;
    ds4p_error error;
    assert_error(model_file_open(path, &gguf, &error), &error, expected, wanted);
    assert_null(gguf);
}

/* Also starts the next file. */
static void assert_saved_refused(ds4p_status expected, const char *wanted) {
    builder_save(&file, "m.gguf");
    assert_refused("m.gguf", expected, wanted);
    builder_start(&file);
}

static unsigned first_byte(const struct model_file *gguf, const char *name) {
    unsigned char byte;
    assert_int_equal(model_file_read(gguf, model_file_tensor(gguf, name), 0, 1, &byte, NULL),
                     DS4P_OK);
    return byte;
}

static void build_sound_file(void) {
    builder_start(&file);
    put_array(&file, "words", GGUF_STRING, 2);
    put_string(&file, "a\0b", 3);
    put_string(&file, "", 0);
    put_array(&file, "numbers", GGUF_I16, 2);
    put(&file, (int16_t[]){-2, 300}, 4);
    put_u32(&file, "general.alignment", 32);
    put_tensor(&file, "b", TYPE_Q8_0, 32, 2, 32);
    put_tensor(&file, "a", TYPE_F32, 4, 2, 0);
    put_data(&file, 32, 100, 0);
}

static void values_are_read_only_as_what_they_are(void **state) {
    (void)state;
    build_sound_file();
    struct model_file *gguf = open_saved();
    const struct gguf_value *words = model_file_value(gguf, "words"),
                            *numbers = model_file_value(gguf, "numbers");
    size_t length;
    int64_t integer;
    double number;
    assert_memory_equal(gguf_string(words, 0, &length), "a\0b", 4);
    assert_int_equal(length, 3);
    assert_string_equal(gguf_string(words, 1, NULL), "");
    assert_true(gguf_integer(numbers, 0, &integer) && integer == -2);
    assert_true(gguf_number(numbers, 1, &number) && number == 300);
    assert_null(gguf_string(words, 2, NULL));
    assert_null(gguf_string(numbers, 0, NULL));
    assert_false(gguf_integer(words, 0, &integer));
    assert_false(gguf_number(model_file_value(gguf, "absent"), 0, &number));
    model_file_close(gguf);
}

static void every_kind_of_number_keeps_its_sign_and_width(void **state) {
    (void)state;
    static const struct {
        uint32_t kind, bytes;
        uint64_t bits;
        double value;
    } cases[] = {
        {GGUF_U8, 1, 0xff, 255},        {GGUF_I8, 1, 0xff, -1},
        {GGUF_U16, 2, 0xffff, 65535},   {GGUF_U32, 4, UINT32_MAX, UINT32_MAX},
        {GGUF_I32, 4, UINT32_MAX, -1},  {GGUF_U64, 8, 1ULL << 40, 0x1p40},
        {GGUF_I64, 8, UINT64_MAX, -1},  {GGUF_BOOL, 1, 1, 1},
        {GGUF_F32, 4, 0x3fc00000, 1.5}, {GGUF_F64, 8, 0x3ff8ULL << 48, 1.5},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        builder_start(&file);
        put_key(&file, "n", cases[i].kind);
        put(&file, &cases[i].bits, cases[i].bytes);
        struct model_file *gguf = open_saved();
        double number;
        assert_true(gguf_number(model_file_value(gguf, "n"), 0, &number) &&
                    number == cases[i].value);
        model_file_close(gguf);
    }
}

static void tensors_may_share_bytes_at_any_alignment(void **state) {
    (void)state;
    static const uint32_t alignments[] = {1, 24, 4096};
    for (size_t i = 0; i < COUNT(alignments); i++) {
        builder_start(&file);
        file.bytes[VERSION_AT] = 2;
        put_u32(&file, "general.alignment", alignments[i]);
        put_tensor(&file, "whole", TYPE_F32, 4, 2, 0);
        put_tensor(&file, "same", TYPE_F16, 16, 1, 0);
        put_tensor(&file, "part", TYPE_F32, 2, 1, 24);
        put_data(&file, alignments[i], 32, 100);
        struct model_file *gguf = open_saved();
        assert_int_equal(first_byte(gguf, "whole"), 100);
        assert_int_equal(first_byte(gguf, "same"), 100);
        assert_int_equal(first_byte(gguf, "part"), 124);
        assert_null(model_file_tensor(gguf, "absent"));
        model_file_close(gguf);
    }
}

static void reads_stay_inside_the_tensor_and_notice_a_shrunken_file(void **state) {
    (void)state;
    build_sound_file();
    struct model_file *gguf = open_saved();
    const struct file_tensor *tensor = model_file_tensor(gguf, "b");
    char bytes[68];
    ds4p_error error;
    assert_int_equal(model_file_read(gguf, tensor, 0, 68, bytes, NULL), DS4P_OK);
    assert_error(model_file_read(gguf, tensor, 1, 68, bytes, &error), &error, DS4P_INVALID,
                 "has 68");
    assert_int_equal(truncate("m.gguf", file.size - 1), 0);
    assert_error(model_file_read(gguf, tensor, 0, 68, bytes, &error), &error, DS4P_BAD_FILE,
                 "has shrunk");
    model_file_close(gguf);
}

static void a_file_cut_anywhere_is_called_truncated(void **state) {
    (void)state;
    build_sound_file();
    for (size_t size = file.size; size-- > 0;) {
        build_sound_file();
        file.size = size;
        assert_saved_refused(DS4P_BAD_FILE, "m.gguf is truncated");
    }
    build_sound_file();
    file.size -= 10;
    assert_saved_refused(DS4P_BAD_FILE,
                         "b ends at 324 bytes but the file has 314 bytes (10 bytes short)");
}

static void no_damaged_byte_puts_a_tensor_outside_the_file(void **state) {
    (void)state;
    static const unsigned char flips[] = {0x01, 0x80, 0xff};
    build_sound_file();
    size_t header_bytes = file.size - 100, refused = 0;
    for (size_t i = 0; i < header_bytes * COUNT(flips); i++) {
        build_sound_file();
        file.bytes[i / COUNT(flips)] ^= flips[i % COUNT(flips)];
        builder_save(&file, "m.gguf");
        struct model_file *gguf;
        refused += model_file_open("m.gguf", &gguf, NULL) != DS4P_OK;
        for (size_t t = 0; gguf && t < gguf->tensor_count; t++) {
            assert_true(gguf->tensors[t].offset <= file.size);
            assert_true(gguf->tensors[t].bytes <= file.size - gguf->tensors[t].offset);
        }
        model_file_close(gguf);
    }
    assert_true(refused > header_bytes);
}

static void paths_that_are_not_files_are_named(void **state) {
    (void)state;
    assert_refused("absent.gguf", DS4P_BAD_FILE, "absent.gguf does not exist");
    assert_refused(".", DS4P_BAD_FILE, "is a directory");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", DS4P_BAD_FILE, "not a regular file");
    assert_refused("pipe/m.gguf", DS4P_BAD_FILE, "cannot open pipe/m.gguf");
}

static void other_formats_are_named(void **state) {
    (void)state;
    static const struct {
        char start[48];
        ds4p_status status;
        const char *wanted;
    } cases[] = {
        {"version https://git-lfs.github.com/spec/v1\n", DS4P_BAD_FILE, "git lfs pull"},
        {"\n<!DOCTYPE html>", DS4P_BAD_FILE, "HTML page"},
        {"<\1\0\0\0\0\0\0{\"__metadata__\"", DS4P_BAD_FILE, "safetensors"},
        {"PK\3\4", DS4P_BAD_FILE, "PyTorch"},
        {"tjgg\3", DS4P_BAD_FILE, "old GGML"},
        {"", DS4P_BAD_FILE, "not a GGUF file"},
        {"GGUF\0\0\0\3", DS4P_UNSUPPORTED, "big-endian"},
        {"GGUF\1", DS4P_UNSUPPORTED, "version 1"},
        {"GGUF\4", DS4P_UNSUPPORTED, "Upgrade"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        file.size = 0;
        put(&file, cases[i].start, sizeof cases[i].start);
        assert_saved_refused(cases[i].status, cases[i].wanted);
    }
}

static void malformed_values_are_named(void **state) {
    (void)state;
    builder_start(&file);
    put_array(&file, "wraps", GGUF_U64, 1ULL << 61);
    assert_saved_refused(DS4P_BAD_FILE, "impossible count, 2305843009213693952");
    put_array(&file, "nested", GGUF_ARRAY, 1);
    assert_saved_refused(DS4P_UNSUPPORTED, "array of arrays, nested");
    put_key(&file, "odd", 13);
    assert_saved_refused(DS4P_BAD_FILE, "odd has the unknown value type 13");
    put_u32(&file, "twice", 1);
    put_u32(&file, "twice", 2);
    assert_saved_refused(DS4P_BAD_FILE, "the key twice occurs twice");
    put_u32(&file, "general.alignment", 0);
    assert_saved_refused(DS4P_BAD_FILE, "general.alignment is not a positive");
}

static void malformed_tensors_are_named_without_escapes(void **state) {
    (void)state;
    builder_start(&file);
    put_tensor(&file, "\033[2J\xc2\x9b", 1000, 32, 1, 0);
    assert_saved_refused(DS4P_UNSUPPORTED, "stores ?[2J?? in the unknown type 1000");
    put_tensor(&file, "t", TYPE_Q4_K, 100, 1, 0);
    assert_saved_refused(DS4P_BAD_FILE, "rows of 100 values, but Q4_K comes in blocks of 256");
    put_tensor(&file, "t", TYPE_F32, 1ULL << 31, 1ULL << 31, 0);
    assert_saved_refused(DS4P_BAD_FILE, "impossible dimension");
    put_tensor(&file, "t", TYPE_F32, 1, 1, UINT64_MAX - 63);
    assert_saved_refused(DS4P_BAD_FILE, "impossible offset");
    put_tensor(&file, "t", TYPE_F32, 1, 1, 0);
    put_tensor(&file, "t", TYPE_F32, 1, 1, 0);
    put_data(&file, 32, 4, 0);
    assert_saved_refused(DS4P_BAD_FILE, "the tensor t occurs twice");
}

static const char *const shards[] = {"s-00001-of-00003.gguf", "s-00002-of-00003.gguf",
                                     "s-00003-of-00003.gguf"};

static void save_shard(const char *path, uint32_t index, uint32_t total, const char *tensor) {
    builder_start(&file);
    put_u32(&file, "split.no", index);
    put_u32(&file, "split.count", 3);
    put_u32(&file, "split.tensors.count", total);
    if (index == 0) put_text(&file, "general.name", "split");
    if (tensor) {
        put_tensor(&file, tensor, TYPE_F32, 1, 1, 0);
        put_data(&file, 32, 4, 10 * index);
    }
    builder_save(&file, path);
}

static void save_shards(void) {
    save_shard(shards[0], 0, 2, NULL);
    save_shard(shards[1], 1, 2, "y");
    save_shard(shards[2], 2, 2, "x");
}

static void any_shard_opens_the_whole_model(void **state) {
    (void)state;
    save_shards();
    for (size_t i = 0; i < COUNT(shards); i++) {
        struct model_file *gguf;
        assert_int_equal(model_file_open(shards[i], &gguf, NULL), DS4P_OK);
        assert_int_equal(gguf->file_count, 3);
        assert_string_equal(gguf_string(model_file_value(gguf, "general.name"), 0, NULL), "split");
        assert_int_equal(first_byte(gguf, "y"), 10);
        assert_int_equal(first_byte(gguf, "x"), 20);
        model_file_close(gguf);
    }
}

static void a_bad_shard_is_named(void **state) {
    (void)state;
    save_shards();
    assert_int_equal(truncate(shards[2], file.size - 1), 0);
    assert_refused(shards[0], DS4P_BAD_FILE, "s-00003-of-00003.gguf is truncated: x ends");
    assert_int_equal(rename(shards[1], "renamed.gguf"), 0);
    assert_refused(shards[0], DS4P_BAD_FILE, "s-00002-of-00003.gguf does not exist. The model is");
    assert_refused("renamed.gguf", DS4P_BAD_FILE, "does not end in -00002-of-00003.gguf");
    save_shards();
    save_shard(shards[2], 1, 2, "x");
    assert_refused(shards[0], DS4P_BAD_FILE, "s-00003-of-00003.gguf is really shard 2 of 3");
    save_shard(shards[2], 3, 2, "x");
    assert_refused(shards[0], DS4P_BAD_FILE, "split.no is 3 and split.count is 3");
    save_shard(shards[2], 2, 7, "x");
    assert_refused(shards[0], DS4P_BAD_FILE, "belongs to a model of 7 tensors");
    save_shard(shards[2], 2, 2, NULL);
    assert_refused(shards[0], DS4P_BAD_FILE, "hold 1 tensor, where there should be 2");
    save_shard(shards[2], 2, 2, "y");
    assert_refused(shards[0], DS4P_BAD_FILE, "the tensor y is in both");
}

static void merged_shards_are_one_file(void **state) {
    (void)state;
    builder_start(&file);
    put_u32(&file, "split.no", 0);
    put_u32(&file, "split.count", 0);
    struct model_file *gguf = open_saved();
    assert_int_equal(gguf->file_count, 1);
    model_file_close(gguf);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_only_as_what_they_are),
        cmocka_unit_test(every_kind_of_number_keeps_its_sign_and_width),
        cmocka_unit_test(tensors_may_share_bytes_at_any_alignment),
        cmocka_unit_test(reads_stay_inside_the_tensor_and_notice_a_shrunken_file),
        cmocka_unit_test(a_file_cut_anywhere_is_called_truncated),
        cmocka_unit_test(no_damaged_byte_puts_a_tensor_outside_the_file),
        cmocka_unit_test(paths_that_are_not_files_are_named),
        cmocka_unit_test(other_formats_are_named),
        cmocka_unit_test(malformed_values_are_named),
        cmocka_unit_test(malformed_tensors_are_named_without_escapes),
        cmocka_unit_test(any_shard_opens_the_whole_model),
        cmocka_unit_test(a_bad_shard_is_named),
        cmocka_unit_test(merged_shards_are_one_file),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
