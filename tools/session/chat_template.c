#include "tools/session/chat_template.h"

#include "tools/io/console.h"

#include <sha2.h>
#include <string.h>

/* The SHA-256 of each published template, without the white space at its end. */
static const struct {
    const char *format, *hash;
} compared[] = {
    {"deepseek4", "f8b442fab67e75b3aa468334b5cdda671003b852ffd71f23cb23377d31d9c7be"},
    {"deepseek4", "8b6f730567ea3e0a994ce80ac79c18a4d49716e821fd13ad7a2c061b712e3520"},
    {"harmony", "a4c9919cbbd4acdd51ccffe22da049264b1b73e59055fa58811a99efbd7c8146"},
    {"qwen3.6", "e84f32a23fdda27689f868aa4a1a5621f41133e51a48d7f3efcbea2839574259"},
    {"qwen3.5", "a4aee8afcf2e0711942cf848899be66016f8d14a889ff9ede07bca099c28f715"},
    {"qwen3", "a55ee1b1660128b7098723e0abcd92caa0788061051c62d51cbe87d9cf1974d8"},
    {"qwen3-thinking", "3802169b2a02b81e6adb7ab4f64f91ff02db753c8c3a64a01c35192d3a61d8d7"},
    {"qwen3-coder", "32bf2564d2245b98298677d3ac2332ab50bc3279740c13c3974689464b38aa3c"},
    {"chatml", "64f85b198065d0fba2a81f37e10ed68161ce2c19a754c7100e67e0ca2ee9c326"},
    {"mixtral", "bbc58aad99454df60138be9530c9601a0adfe3d8932cda975e1f10b2410ddc51"},
    {"granite-3.1", "08962c2f15d56767854b46dfc4070b37f4c443551833bba65b417191735f3187"},
};

void chat_template_review(const ds4p_tokenizer *tokenizer) {
    const char *template = ds4p_chat_template(tokenizer), *format = ds4p_chat_format(tokenizer);
    if (!template || !format) return;
    size_t length = strlen(template);
    while (length > 0 && strchr(" \t\r\n", template[length - 1])) length--;
    char hash[SHA256_DIGEST_STRING_LENGTH];
    SHA256Data((const uint8_t *)template, length, hash);
    for (size_t i = 0; i < sizeof compared / sizeof *compared; i++)
        if (strcmp(hash, compared[i].hash) == 0 && strcmp(format, compared[i].format) == 0) return;
    console_complain("warning: the built-in format %s stands in for the chat template (SHA-256 "
                     "%.12s), and has not been compared with it. To choose a format, or to accept "
                     "this one, add --chat-template %s or another name.",
                     format, hash, format);
}
