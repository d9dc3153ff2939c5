/* Reads a model file's bytes, and recognises what people mistake for a GGUF file. */
#include "base/error.h"
#include "base/units.h"
#include "runtime/file/gguf_header.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define CONVERT_ADVICE                                                                             \
    "Download a GGUF version of the model, or make one with llama.cpp's convert_hf_to_gguf.py."

ds4p_status gguf_file_read(const struct gguf_file *file, uint64_t offset, size_t bytes, void *to,
                           ds4p_error *error) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file->descriptor, (char *)to + done, bytes - done, offset + done);
        if (got > 0)
            done += got;
        else if (got == 0)
            return fail(error, DS4P_BAD_FILE,
                        "%s has shrunk since it was opened: byte %" PRIu64 " of %" PRIu64
                        " is gone. Let whatever is writing it finish.",
                        file->path, offset + done, file->bytes);
        else if (errno != EINTR)
            return fail(error, DS4P_IO, "cannot read %s at byte %" PRIu64 ": %s. Check the disk.",
                        file->path, offset + done, strerror(errno));
    }
    return DS4P_OK;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *describe_impostor(const char *start) {
    const char *text = start + strspn(start, " \t\r\n");
    if (starts_with(start, "version https://git-lfs"))
        return "is a Git LFS pointer, not the model. Run `git lfs pull` in its repository, or "
               "download the model with -hf.";
    if (start[8] == '{' && start[7] == 0)
        return "is a safetensors file. Name the folder that holds it, with its config.json.";
    if (starts_with(start, "PK\3\4"))
        return "is a ZIP archive or a PyTorch checkpoint, not GGUF. " CONVERT_ADVICE;
    if (starts_with(start, "lmgg") || starts_with(start, "fmgg") || starts_with(start, "tjgg"))
        return "is in the old GGML format, not GGUF. " CONVERT_ADVICE;
    if (text[0] == '<')
        return "is an HTML page, not a model. Download it again, from a link with /resolve/ in "
               "place of /blob/, or with -hf.";
    return "is not a GGUF file: it does not start with \"GGUF\". Check the path, or download the "
           "model again.";
}

static ds4p_status check_version(const char *path, uint32_t version, ds4p_error *error) {
    if (version == 2 || version == 3) return DS4P_OK;
    if (version != 0 && (version & 0xffffff) == 0)
        return fail(error, DS4P_UNSUPPORTED,
                    "%s is a big-endian GGUF file. Download the little-endian version, or convert "
                    "it with gguf-convert-endian.",
                    path);
    return fail(error, DS4P_UNSUPPORTED,
                "%s is GGUF version %" PRIu32 ", and ds4-pager reads versions 2 and 3. %s", path,
                version, version < 2 ? CONVERT_ADVICE : "Upgrade ds4-pager.");
}

ds4p_status gguf_file_identify(const struct gguf_file *file, ds4p_error *error) {
    char start[64] = {0};
    uint32_t version;
    size_t bytes = file->bytes < sizeof start ? file->bytes : sizeof start - 1;
    if (bytes < 4 + sizeof version)
        return fail(error, DS4P_BAD_FILE, "%s is truncated: it has %zu byte%s. Download it again.",
                    file->path, bytes, plural(bytes));
    TRY(gguf_file_read(file, 0, bytes, start, error));
    if (!starts_with(start, "GGUF"))
        return fail(error, DS4P_BAD_FILE, "%s (%s) %s", file->path, format_size(file->bytes).text,
                    describe_impostor(start));
    memcpy(&version, start + 4, sizeof version);
    return check_version(file->path, version, error);
}
