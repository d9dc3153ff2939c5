#include "tools/cli/llama_options.h"

#include "tools/cli/spelling.h"

static const char no_sampler[] =
    "leave it out. There are --top-k, --top-p, --min-p, --temp and the penalties",
                  no_dry[] = "against repetition, write --repeat-penalty or --presence-penalty",
                  no_order[] =
                      "leave it out. The order is penalties, top-k, top-p, min-p, temperature",
                  no_rope[] = "leave it out. Positions are scaled as the model's file says",
                  no_adapter[] = "merge it into the model first, as llama-export-lora does",
                  no_vector[] = "leave it out. The model runs as its file has it",
                  no_media[] = "leave it out. Models read and write only text here",
                  no_embedding[] = "use llama-server for embeddings and reranking",
                  no_schema[] = "send a JSON Schema as `response_format` to `ds4-pager serve`",
                  no_proxy[] = "put a reverse proxy in front of the server",
                  no_tools[] = "leave it out. Tools are run by the client",
                  no_model[] = "name one model with -m PATH or -hf REPO[:QUANT]",
                  no_parsing[] = "leave it out. Thinking always comes apart from the text, as "
                                 "`reasoning_content`; /v1/completions gives the raw text",
                  no_affix[] = "write it into the message",
                  only_think[] = "write --think on or --think off";

// clang-format off
static const struct llama_option options[] = {
    /* ---- Ours under another name ---- */
    {RENAMED, ONE_VALUE, "-dev", .text = "--device"},
    {RENAMED, ONE_VALUE, "-hfr", .text = "--hf-repo"},
    {RENAMED, ONE_VALUE, "-hfrd", .text = "--hf-repo-draft"},
    {RENAMED, ONE_VALUE, "--cors-origins", .text = "--allow-origin"},
    {RENAMED, MEBIBYTES, "-cram", .text = "--cache-ram"},
    {RENAMED, SWITCH, "-rea|--reasoning", .text = "--think"},
    {RENAMED, NO_VALUE, "-no-cnv|--no-conversation", .text = "--raw"},
    {VARIABLE, ONE_VALUE, "-hft|--hf-token", .text = "HF_TOKEN"},
    {VARIABLE, NO_VALUE, "--offline", .text = "HF_HUB_OFFLINE"},

    /* ---- Placing weights and state, which the plan and the pager do ---- */
    {NEEDLESS, ONE_VALUE, .names =
     "-ngl|--gpu-layers|--n-gpu-layers|-ncmoe|--n-cpu-moe|-ncffn|--n-cpu-ffn|-ot|--override-tensor|"
     "-sm|--split-mode|-ts|--tensor-split|-fitt|--fit-target|-fitc|--fit-ctx|--numa|-lm|--load-mode|"
     "-lzm|--lazy-mode|--moe-cache-mib|--moe-cache-cpu-share|-ctk|--cache-type-k|-ctv|"
     "--cache-type-v|-dt|--defrag-thold|--keep|-ctxcp|--ctx-checkpoints|--swa-checkpoints|-cpent|"
     "--checkpoint-every-n-tokens|-cms|--checkpoint-min-step|--cache-reuse|-sps|"
     "--slot-prompt-similarity|--cache-ram"},
    {NEEDLESS, NO_VALUE, .names =
     "-cmoe|--cpu-moe|--mlock|--mmap|--no-mmap|-dio|--direct-io|-ndio|--no-direct-io|-kvo|"
     "--kv-offload|-nkvo|--no-kv-offload|--op-offload|--no-op-offload|--repack|-nr|--no-repack|"
     "--no-host|--swa-full|-kvu|--kv-unified|-no-kvu|--no-kv-unified|--cache-idle-slots|"
     "--no-cache-idle-slots|--warmup|--no-warmup|-bs|--backend-sampling"},
    {NEEDLESS, SWITCH, .names = "-fa|--flash-attn|-fit|--fit"},

    /* ---- Threads and connections ---- */
    {NEEDLESS, ONE_VALUE, .names =
     "-tb|--threads-batch|-C|--cpu-mask|-Cr|--cpu-range|--cpu-strict|--prio|--poll|-Cb|"
     "--cpu-mask-batch|-Crb|--cpu-range-batch|--cpu-strict-batch|--prio-batch|--poll-batch|"
     "--threads-http|-to|--timeout|--sse-ping-interval|--cors-methods|--cors-headers"},

    /* ---- What is so already ---- */
    {NEEDLESS, NO_VALUE, .names =
     "--jinja|--no-jinja|--metrics|--slots|--ui|--webui|--cache-prompt|--no-context-shift|"
     "--no-escape|--no-skip-chat-parsing|--no-prefill-assistant|--no-reasoning-preserve|--no-mmproj|"
     "--no-mmproj-auto|--no-webui-mcp-proxy|--no-ui-mcp-proxy|-no-ag|--no-agent|"
     "--no-cors-credentials|-cnv|--conversation|-i|--interactive|-if|--interactive-first|-st|"
     "--single-turn"},

    /* ---- The log and the terminal ---- */
    {NEEDLESS, NO_VALUE, .names =
     "-v|--verbose|--log-verbose|--log-disable|--log-prefix|--no-log-prefix|--log-timestamps|"
     "--no-log-timestamps|--no-log-jsonl|--perf|--no-perf|--show-timings|--no-show-timings|"
     "--display-prompt|--no-display-prompt|--verbose-prompt|--simple-io|-mli|--multiline-input"},
    {NEEDLESS, ONE_VALUE, .names =
     "-lv|--verbosity|--log-verbosity|-ptc|--print-token-count|--tags|--ui-config|--webui-config|"
     "--ui-config-file|--webui-config-file"},
    {NEEDLESS, SWITCH, .names = "--log-colors|-co|--color"},

    /* ---- Details of what is refused below, which do nothing alone ---- */
    {NEEDLESS, ONE_VALUE, .names =
     "--xtc-threshold|--dry-base|--dry-allowed-length|--dry-penalty-last-n|--dry-sequence-breaker|"
     "--adaptive-decay|--dynatemp-exp|--mirostat-lr|--mirostat-ent|-gaw|--grp-attn-w|"
     "--image-min-tokens|--image-max-tokens|--mtmd-batch-max-tokens|-mmdev|--mmproj-device|"
     "--video-fps|--video-timestamp-interval|--video-ffmpeg-dir|--media-path|--tts-lang|"
     "--tts-voice|--pooling|--embd-normalize|--models-max|--models-memory-margin|--tools-runtime|"
     "--connect-code"},
    {NEEDLESS, NO_VALUE, .names =
     "--mmproj-auto|--mmproj-offload|--no-mmproj-offload|--media-allow-private-urls|"
     "--tts-use-guide-tokens|--spm-infill|--lora-init-without-apply|--models-autoload|"
     "--no-models-autoload|--ui-mcp-proxy-allow-private-urls|--allow-unauthenticated-tools"},

    /* ---- Drafting ---- */
    {NOT_YET, ONE_VALUE, .names =
     "--spec-type|"
     "--draft|--draft-n|--draft-max|--spec-draft-n-max|--draft-min|--draft-n-min|"
     "--spec-draft-n-min|--draft-p-split|--spec-draft-p-split|--draft-p-min|--spec-draft-p-min|"
     "-devd|--device-draft|--spec-draft-device|-ngld|--gpu-layers-draft|--n-gpu-layers-draft|"
     "--spec-draft-ngl|-cd|--ctx-size-draft|-ctkd|--cache-type-k-draft|--spec-draft-type-k|-ctvd|"
     "--cache-type-v-draft|--spec-draft-type-v|-otd|--override-tensor-draft|"
     "--spec-draft-override-tensor|-ncmoed|--n-cpu-moe-draft|--spec-draft-n-cpu-moe|"
     "--spec-draft-ncmoe|-td|--threads-draft|--spec-draft-threads|-tbd|--threads-batch-draft|"
     "--spec-draft-threads-batch|-Cd|--cpu-mask-draft|--spec-draft-cpu-mask|-Crd|--cpu-range-draft|"
     "--spec-draft-cpu-range|--cpu-strict-draft|--spec-draft-cpu-strict|--prio-draft|"
     "--spec-draft-prio|--poll-draft|--spec-draft-poll|-Cbd|--cpu-mask-batch-draft|"
     "--spec-draft-cpu-mask-batch|-Crbd|--cpu-range-batch-draft|--spec-draft-cpu-range-batch|"
     "--cpu-strict-batch-draft|--spec-draft-cpu-strict-batch|--prio-batch-draft|"
     "--spec-draft-prio-batch|--poll-batch-draft|--spec-draft-poll-batch|--spec-draft-n-ubatch|"
     "--spec-draft-sampling|--spec-synth-len|--spec-synth-rates|-lcs|--lookup-cache-static|-lcd|"
     "--lookup-cache-dynamic|--spec-ngram-size-n|--spec-ngram-size-m|--spec-ngram-min-hits|"
     "--spec-ngram-mod-n-min|--spec-ngram-mod-n-max|--spec-ngram-mod-n-match|"
     "--spec-ngram-simple-size-n|--spec-ngram-simple-size-m|--spec-ngram-simple-min-hits|"
     "--spec-ngram-map-k-size-n|--spec-ngram-map-k-size-m|--spec-ngram-map-k-min-hits|"
     "--spec-ngram-map-k4v-size-n|--spec-ngram-map-k4v-size-m|--spec-ngram-map-k4v-min-hits"},
    {NOT_YET, NO_VALUE, .names =
     "--spec-default|-cmoed|--cpu-moe-draft|--spec-draft-cpu-moe|--spec-draft-backend-sampling|"
     "--no-spec-draft-backend-sampling"},

    /* ---- Several sequences at once and saved ones, which `serve` has, and other comforts ---- */
    {NEEDLESS, ONE_VALUE, .names = "-np|--parallel|--sleep-idle-seconds|--slot-save-path"},
    {NEEDLESS, NO_VALUE, .names = "-cb|--cont-batching"},
    {NOT_YET, ONE_VALUE, .names = "--kv-unified-per-slot|--prompt-cache|--log-file|--log-prompts-dir"},
    {NOT_YET, NO_VALUE, .names =
     "-nocb|--no-cont-batching|--prompt-cache-all|--prompt-cache-ro|--no-slots|"
     "--props|--reuse-port|--cors-credentials|--check-tensors|--log-jsonl"},

    /* ---- Sampling ---- */
    {LACKING, ONE_VALUE, "--mirostat|--xtc-probability|--dynatemp-range", no_sampler, "0"},
    {LACKING, ONE_VALUE, "--typical|--typical-p", no_sampler, "1"},
    {LACKING, ONE_VALUE, "--top-nsigma|--top-n-sigma", no_sampler, "-1|0"},
    {LACKING, ONE_VALUE, "--adaptive-target", no_sampler, "-1"},
    {LACKING, ONE_VALUE, "--dry-multiplier", no_dry, "0"},
    {LACKING, ONE_VALUE, "--samplers", no_order,
     "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature|"
     "penalties;top_k;top_p;min_p;temperature|top_k;top_p;min_p;temperature|"
     "top_k;top_p;min_p;temperature;dry;typ_p;xtc"},
    {LACKING, ONE_VALUE, "--sampler-seq|--sampling-seq", no_order, "edskypmxt|ekpmt|kpmt"},
    {LACKING, ONE_VALUE, "-l|--logit-bias", .text = "send `logit_bias` to `ds4-pager serve`"},
    {LACKING, ONE_VALUE, "--grammar|--grammar-file|-j|--json-schema|-jf|--json-schema-file",
     no_schema, ""},
    {LACKING, ONE_VALUE, "-r|--reverse-prompt", .text = "send `stop` to `ds4-pager serve`"},
    {LACKING, NO_VALUE, "--ignore-eos",
     .text = "send `ignore_eos` to `ds4-pager serve`, or use `ds4-pager run`"},

    /* ---- Changing the model ---- */
    {LACKING, ONE_VALUE, "--rope-scaling", .text = no_rope},
    {LACKING, ONE_VALUE, "--rope-scale|--rope-freq-scale|-gan|--grp-attn-n", no_rope, "1"},
    {LACKING, ONE_VALUE, "--rope-freq-base|--yarn-orig-ctx", no_rope, "0"},
    {LACKING, ONE_VALUE, "--yarn-ext-factor|--yarn-attn-factor|--yarn-beta-slow|--yarn-beta-fast",
     no_rope, "-1"},
    {LACKING, ONE_VALUE, "--lora|--lora-scaled", .text = no_adapter},
    {LACKING, ONE_VALUE, "--control-vector|--control-vector-scaled", .text = no_vector},
    {LACKING, TWO_VALUES, "--control-vector-layer-range", .text = no_vector},
    {LACKING, ONE_VALUE, "--override-kv", .text = "change the file, as gguf-set-metadata does"},
    {LACKING, NO_VALUE, "--context-shift",
     .text = "raise -c instead. A reply ends when the context is full"},

    /* ---- Other kinds of model, and other ways to name one ---- */
    {LACKING, ONE_VALUE,
     "-mm|--mmproj|-mmu|--mmproj-url|--image|--audio|--video|-mv|--model-vocoder|-hfv|-hfrv|"
     "--hf-repo-v|-hffv|--hf-file-v", .text = no_media},
    {LACKING, NO_VALUE, "--embedding|--embeddings|--rerank|--reranking|--embd-gemma-default",
     .text = no_embedding},
    {LACKING, ONE_VALUE, "-mu|--model-url|-dr|--docker-repo|--models-dir|--models-preset",
     .text = no_model},
    {LACKING, NO_VALUE,
     "--fim-qwen-1.5b-default|--fim-qwen-3b-default|--fim-qwen-7b-default|--fim-qwen-7b-spec|"
     "--fim-qwen-14b-spec|--fim-qwen-30b-default|--gpt-oss-20b-default|--gpt-oss-120b-default|"
     "--vision-gemma-4b-default|--vision-gemma-12b-default", .text = no_model},
    {LACKING, ONE_VALUE, "--ple|--shard", .text = "keep the shards in one folder, or link to them"},

    /* ---- Devices ---- */
    {LACKING, ONE_VALUE, "-mg|--main-gpu", "name that card first in --device, as in hip:1", "0"},
    {LACKING, ONE_VALUE, "--rpc", .text = "name this machine's cards in --device"},

    /* ---- Prompts and replies ---- */
    {LACKING, ONE_VALUE, "--reasoning-format", no_parsing, "auto|deepseek"},
    {LACKING, NO_VALUE, "--skip-chat-parsing", .text = no_parsing},
    {LACKING, ONE_VALUE, "--reasoning-budget-message",
     "leave it out. Thinking that is over its budget just ends", ""},
    {LACKING, ONE_VALUE, "--reasoning-budget", "write --think off, or use `ds4-pager chat`", "-1"},
    {LACKING, ONE_VALUE, "--reasoning-effort", only_think, "default"},
    {LACKING, ONE_VALUE, "--chat-template-kwargs", only_think, "{}"},
    {LACKING, NO_VALUE, "--reasoning-preserve", .text = "use `ds4-pager serve`"},
    {LACKING, NO_VALUE, "--prefill-assistant", .text = "send `continue_final_message` in the request"},
    {LACKING, NO_VALUE, "-sp|--special", .text = "leave it out. Control tokens are never shown"},
    {LACKING, NO_VALUE, "-e|--escape", .text = "let the shell do it, as in -p $'one\\ntwo'"},
    {LACKING, ONE_VALUE, "--in-prefix|--in-suffix", no_affix, ""},
    {LACKING, NO_VALUE, "--in-prefix-bos", .text = no_affix},
    {LACKING, ONE_VALUE, "-p|--prompt|-f|--file",
     .text = "`ds4-pager run` answers a prompt, and `ds4-pager chat` takes -sys"},
    {LACKING, ONE_VALUE, "-bf|--binary-file", .text = "write `ds4-pager run -f FILE --binary`"},
    {LACKING, ONE_VALUE, "-sysf|--system-prompt-file", .text = "write -sys \"$(cat FILE)\""},
    {LACKING, ONE_VALUE, "-o|--output|--output-file", .text = "redirect stdout, as in > FILE"},

    /* ---- The server ---- */
    {LACKING, ONE_VALUE, "--ssl-key-file|--ssl-cert-file|--api-prefix|--path", no_proxy, ""},
    {LACKING, NO_VALUE, "--connect", .text = no_proxy},
    {LACKING, ONE_VALUE, "--tools|--mcp-servers-config|--mcp-servers-json", .text = no_tools},
    {LACKING, NO_VALUE, "-ag|--agent|--ui-mcp-proxy|--webui-mcp-proxy", .text = no_tools},
    {LACKING, ONE_VALUE, "--server-base", .text = "open that server's page in a browser"},

    /* ---- Questions ---- */
    {LACKING, NO_VALUE, "--list-devices", .text = "run `ds4-pager doctor`"},
    {LACKING, NO_VALUE, "--version", .text = "run `ds4-pager --version`"},
    {LACKING, NO_VALUE, "--usage", .text = "write --help"},
    {LACKING, NO_VALUE, "-cl|--cache-list", .text = "look in Hugging Face's cache, $HF_HOME/hub"},
    {LACKING, NO_VALUE, "--license|--completion-bash",
     .text = "`cmake --install` puts the licence and the shells' completion in their places"},
};
// clang-format on

const struct llama_option *llama_option_find(const char *name) {
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (word_index(name, options[i].names) >= 0) return &options[i];
    return NULL;
}
