#include "tools/session/chat_template.h"

#include "tools/io/console.h"

#include <sha2.h>
#include <stdatomic.h>
#include <string.h>

/* The SHA-256 of each published template, without the white space at its end. */
static const struct {
    const char *format, *hash;
} compared[] = {
    {"deepseek4", "f8b442fab67e75b3aa468334b5cdda671003b852ffd71f23cb23377d31d9c7be"},
    {"deepseek4", "8b6f730567ea3e0a994ce80ac79c18a4d49716e821fd13ad7a2c061b712e3520"},
    {"deepseek4.1", "8b645fb37c772781611a5ee71c5f5b96acef8240834c8ac4ecd52f09fa84117d"},
    {"deepseek4.1", "040344d19ffaf30e013dd96ce4dac5d9637a0bb599702bddf4b18820adf8867f"},
    {"harmony", "a4c9919cbbd4acdd51ccffe22da049264b1b73e59055fa58811a99efbd7c8146"},
    {"qwen3.6", "e84f32a23fdda27689f868aa4a1a5621f41133e51a48d7f3efcbea2839574259"},
    {"qwen3.5", "a4aee8afcf2e0711942cf848899be66016f8d14a889ff9ede07bca099c28f715"},
    {"qwen3", "a55ee1b1660128b7098723e0abcd92caa0788061051c62d51cbe87d9cf1974d8"},
    {"qwen3-thinking", "3802169b2a02b81e6adb7ab4f64f91ff02db753c8c3a64a01c35192d3a61d8d7"},
    {"qwen3-coder", "32bf2564d2245b98298677d3ac2332ab50bc3279740c13c3974689464b38aa3c"},
    {"chatml", "64f85b198065d0fba2a81f37e10ed68161ce2c19a754c7100e67e0ca2ee9c326"},
    {"mixtral", "bbc58aad99454df60138be9530c9601a0adfe3d8932cda975e1f10b2410ddc51"},
    {"granite-3.1", "08962c2f15d56767854b46dfc4070b37f4c443551833bba65b417191735f3187"},
    {"qwen3.8", "c3cf9e34abf4f9e36c2d72165aa9c132d3e2a725b6c2586aaa3a8af9d7a81041"},
    {"qwen3.8", "af16f654968d47d09a6c604e00370b12dbc21f76456f59c9e98b82e84d9f6375"},
    {"qwen3-coder-next", "0b5c439b5b14126c0ae8b14ca93240c3cef1e7e29d684102b07f10727523dbdb"},
    {"glm-4.5", "44f815868bf02fa458dd2f741a338046f4bf45f398eb6d067766726b9d96cce3"},
    {"glm-4.5", "e6e2ddfb13f8aef529a869e362f74743725c0919b8675139b93c0cb1623796c8"},
    {"glm-4.7", "d63ad536c3c81880043e22ec7fd08db42b4d8fb7c89c7138bc562bfa25281375"},
    {"glm-5.3", "a7dbce598b5afb3701299a528beeceab0353be8c98c7c5f7a9912addd831377c"},
    {"glm-5.3", "9aa76abe9ddeb8bf5c2e3e24b84ed764df641eca0ca800ae0024a34407f93fb0"},
    {"glm-5.3", "0a64db92e9fb50d5209cc7ddb402861fbbeb2497e84e8e92d29ffe3fa5de395f"},
    {"minimax-m2", "a3e05b110e2d1ccf5373f2d2a09f8e2e6c7fc48247c8cb6cab5160a462dc2209"},
    {"smollm2", "872be49dbb638044ad01b60388f48d469ff2980e5f0dccdc22ec907db54d0788"},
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

void chat_template_review_thinking(const ds4p_tokenizer *tokenizer, ds4p_switch think) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (think != DS4P_SWITCH_OFF ||
        !(ds4p_chat_abilities(tokenizer) & DS4P_LACKS_THINKING_SWITCH) ||
        atomic_flag_test_and_set(&has_warned))
        return;
    console_complain("warning: this model's template cannot turn thinking off, so the prompt "
                     "closes the thinking at once. If replies suffer, turn it on and ask for low "
                     "effort or a small budget.");
}
