/* The tables of subcommands and flags. */
#include "cli/common/flags.h"

#include "base/numbers.h"

const cli_command cli_commands[] = {
    {"train", CLI_TRAIN, "Train or fine-tune a model on text, conversations or token files",
     .needs_context = true},
    {"eval", CLI_EVAL, "Measure a model's loss and perplexity on such data", .needs_context = true},
    {"generate", CLI_GENERATE, "Continue a text, or talk to a model", .needs_context = true},
    {"data", CLI_DATA, "Show examples as a model will see them, with their targets marked",
     .needs_context = false},
    {"tokenize", CLI_TOKENIZE, "Turn text into a token file", .needs_context = false},
    {"inspect", CLI_INSPECT, "Check a checkpoint and say what it holds", .needs_context = false},
    {"export", CLI_EXPORT, "Turn a checkpoint or an adapter into a Hugging Face folder",
     .needs_context = true},
    {"plan", CLI_PLAN, "Predict the memory and the step time of train on any cluster",
     .needs_context = false},
    {"topology", CLI_TOPOLOGY, "Draw the hosts, their ranks and the mesh", .needs_context = true},
    {"env", CLI_ENV, "Show every setting with its value, source and meaning", .needs_context = false},
    {"launch", CLI_LAUNCH, "Run a subcommand on all cores or hosts, and restart it when one is lost",
     .runs_alone = true},
    {"probe", CLI_PROBE, .runs_alone = true},
    {0},
};

static const cli_choice dtypes[] = {{"fp32", SW_F32}, {"bf16", SW_BF16}, {0}};
static const cli_choice precisions[] = {
    {"auto", SW_PRECISION_AUTO}, {"fp32", SW_PRECISION_FP32}, {"bf16", SW_PRECISION_BF16}, {0}};
static const cli_choice schedules[] = {
    {"constant", SW_SCHEDULE_CONSTANT}, {"linear", SW_SCHEDULE_LINEAR}, {"cosine", SW_SCHEDULE_COSINE}, {0}};

#define AT(field) offsetof(cli_flags, field)

/* plan takes all of train's flags, so that a command line can be tried before it is run. */
enum {
    TRAINS = CLI_TRAIN | CLI_PLAN,
    RUNS = TRAINS | CLI_EVAL,
    LOADS = RUNS | CLI_GENERATE,
    BATCHES = RUNS | CLI_DATA,
    READS = LOADS | CLI_TOKENIZE | CLI_DATA,
    OPENS = CLI_INSPECT | CLI_EXPORT,
    ALL = READS | OPENS | CLI_ENV | CLI_TOPOLOGY
};

const cli_flag cli_flag_table[] = {
    {"--model", "DIR", AT(model), CLI_TEXT, READS, .required = READS, .per_rank = true,
     .help = "A model or a PEFT adapter, as a Hugging Face folder or a name on the Hub; a folder with a "
             "config.json and no weights starts from random ones"},
    {"--data", "FILE...", AT(data), CLI_SEVERAL, BATCHES, .required = CLI_TRAIN | CLI_EVAL | CLI_DATA,
     .per_rank = true,
     .help = "Plain text, JSON, JSON Lines, CSV, TSV, Parquet or token files (.bin), or folders of them, "
             "joined in this order; text may be in gzip or zstd"},
    {"--format", "text|jsonl|json|csv|tsv|parquet", AT(format), CLI_TEXT, BATCHES | CLI_TOKENIZE,
     .help = "The format of files whose names do not say"},
    {"--fields", "FIELD=NAME,...", AT(fields), CLI_TEXT, BATCHES | CLI_TOKENIZE,
     .help =
         "Other names for a record's fields or a table's columns, such as prompt=question,completion=answer"},
    {"--chat-template", "FILE", AT(chat_template), CLI_TEXT, BATCHES | CLI_GENERATE | CLI_EXPORT,
     .per_rank = true,
     .help = "A Jinja template for conversations, instead of the model's; it is saved with the result"},
    {"--limit", "N", AT(limit), CLI_COUNT, CLI_DATA,
     .help = "Show the first N examples (default: 5, or all with --json)"},
    {"--cache", "DIR", AT(cache), CLI_TEXT, BATCHES, .per_rank = true,
     .help = "Where tokenized text and files from rank 0 are kept (default: ~/.cache/shardweave)"},
    {"--out", "FILE.bin", AT(out), CLI_TEXT, CLI_TOKENIZE, .required = CLI_TOKENIZE, .per_rank = true,
     .help = "The token file to write"},
    {CLI_ARGUMENTS, NULL, AT(files), CLI_REPEATED, CLI_TOKENIZE, .required = CLI_TOKENIZE, .per_rank = true,
     .help = "Plain text, or records with a \"text\", in any format that train reads"},
    {"--no-separator", NULL, AT(no_separator), CLI_SWITCH, CLI_TOKENIZE,
     .help = "Add no start or end token to documents"},
    {"--out", "DIR", AT(out), CLI_TEXT, TRAINS, .per_rank = true,
     .help = "Where to save the trained model, and checkpoints until then; without it nothing is saved"},
    {"--checkpoint", "DIR", AT(checkpoint), CLI_TEXT, OPENS, .required = CLI_INSPECT, .per_rank = true,
     .help = "A checkpoint's own folder, or a run's --out for its newest whole one"},
    {"--out", "DIR", AT(out), CLI_TEXT, CLI_EXPORT, .required = CLI_EXPORT, .per_rank = true,
     .help = "The folder to write"},
    {"--model", "DIR", AT(model), CLI_TEXT, CLI_EXPORT, .per_rank = true,
     .help = "The model that the run started from (default: where it was then), or without --checkpoint an "
             "adapter to merge"},
    {"--save-dtype", NULL, AT(save_dtype), CLI_CHOICE, TRAINS | CLI_EXPORT, .choices = dtypes,
     .fallback = "fp32", .help = "Type of the saved weights"},
    {"--save-every", "N", AT(save_every), CLI_COUNT, TRAINS,
     .help = "Put a checkpoint in --out after every N steps, and after the last"},
    {"--save-minutes", "X", AT(save_minutes), CLI_REAL, TRAINS,
     .help = "Likewise, X minutes after the one before"},
    {"--keep-checkpoints", "N", AT(keep_checkpoints), CLI_COUNT, TRAINS,
     .help = "How many of the newest stay, also after the run (default: 3 with the flags above)"},
    {"--no-autosave", NULL, AT(no_autosave), CLI_SWITCH, TRAINS,
     .help = "Take no checkpoints by the clock, and so need no room for them"},
    {"--resume", NULL, AT(resume), CLI_SWITCH, TRAINS,
     .help = "Go on from the newest whole checkpoint in --out, if there is one"},
    {"--accept-changes", NULL, AT(accept_changes), CLI_SWITCH, TRAINS,
     .help = "With --resume: go on although the rate, schedule, clipping, batch or data have changed"},

    {"--steps", "N", AT(steps), CLI_COUNT, TRAINS, .help = "Length of the run in optimizer steps"},
    {"--epochs", "N", AT(epochs), CLI_COUNT, TRAINS,
     .help = "Length of the run in passes over the data (default: 1)"},
    {"--batch", "B", AT(batch), CLI_COUNT, RUNS, .fallback = "8", .most = SW_MAX_BATCH,
     .help = "Sequences in one step, over the whole job"},
    {"--micro-batch", "M", AT(micro_batch), CLI_COUNT, RUNS, .most = SW_MAX_BATCH,
     .help = "Most sequences that a rank works on at once (default: the planner's choice)"},
    {"--seq-len", "T", AT(seq_len), CLI_COUNT, BATCHES,
     .help = "Tokens in a sequence of plain text, and most in an example (default: 256 for text, and the "
             "model's positions for examples)"},
    {"--no-shuffle", NULL, AT(no_shuffle), CLI_SWITCH, RUNS,
     .help = "Take the sequences in order, as eval always does"},
    {"--val-data", "FILE...", AT(val_data), CLI_SEVERAL, TRAINS, .per_rank = true,
     .help = "Held-out files, whose loss is measured during the run and after its last step"},
    {"--val-every", "N", AT(val_every), CLI_COUNT, TRAINS,
     .help = "Steps between validations (default: an epoch)"},

    {"--optimizer", "NAME[:key=value,...]", AT(optimizer), CLI_TEXT, TRAINS,
     .help = "As in torch.optim, in lower case, such as sgd:momentum=0.9 (default: adamw)"},
    {"--lr", "X", AT(lr), CLI_REAL, TRAINS,
     .help = "Peak learning rate (default: one that suits the optimizer; for adamw 5e-5, with LoRA 2e-4, and "
             "from random weights 1e-3)"},
    {"--schedule", NULL, AT(schedule), CLI_CHOICE, TRAINS, .choices = schedules, .fallback = "linear",
     .help = "How the learning rate falls after the warm-up"},
    {"--warmup", "W", AT(warmup), CLI_WHOLE, TRAINS, .fallback = "0",
     .help = "Steps over which the learning rate rises from zero"},
    {"--weight-decay", "X", AT(weight_decay), CLI_REAL, TRAINS,
     .help = "Weight decay; norms and biases never have any (default: the optimizer's)"},
    {"--clip-norm", "X", AT(clip_norm), CLI_REAL, TRAINS, .fallback = "1",
     .help = "Limit of the gradient's global 2-norm; 0 is none"},
    {"--dropout", "P", AT(dropout), CLI_FRACTION, TRAINS,
     .help = "Replaces every dropout rate in the config"},
    {"--freeze", "GLOB", AT(freeze), CLI_REPEATED, TRAINS,
     .help = "Keep the parameters with matching Hugging Face names as they are; may repeat"},
    {"--lora-rank", "R", AT(lora_rank), CLI_COUNT, TRAINS,
     .help = "Freeze the model and train LoRA adapters of this rank"},
    {"--lora-alpha", "A", AT(lora_alpha), CLI_REAL, TRAINS,
     .help = "Scales the adapters by A / R (default: R)"},
    {"--lora-targets", "NAME,...", AT(lora_targets), CLI_TEXT, TRAINS,
     .help = "The layers to adapt, such as q_proj,v_proj (default: all linear layers of the blocks)"},
    {"--unfreeze", "GLOB", AT(unfreeze), CLI_REPEATED, TRAINS,
     .help = "With LoRA: train the parameters with matching names whole; may repeat"},

    {"--prompt", "TEXT", AT(prompt), CLI_TEXT, CLI_GENERATE,
     .help = "The text to continue (default: the model's start token alone)"},
    {"--chat", NULL, AT(chat), CLI_SWITCH, CLI_GENERATE,
     .help = "Apply the chat template: answer --prompt as the user's turn, or without it hold a dialogue"},
    {"--max-tokens", "N", AT(max_tokens), CLI_WHOLE, CLI_GENERATE, .fallback = "128",
     .help = "Most tokens to add"},
    {"--temperature", "X", AT(temperature), CLI_REAL, CLI_GENERATE, .fallback = "0.8",
     .help = "Divides the logits; 0 always takes the likeliest token"},
    {"--top-k", "K", AT(top_k), CLI_WHOLE, CLI_GENERATE, .fallback = "0",
     .help = "Sample from the K likeliest tokens; 0 is all"},
    {"--top-p", "P", AT(top_p), CLI_REAL, CLI_GENERATE, .fallback = "1",
     .help = "Sample from the fewest tokens whose probabilities add up to P"},

    {"--seed", "N", AT(seed), CLI_WHOLE, LOADS, .fallback = "0",
     .help = "Picks random weights, dropout masks, the order of the data and sampled tokens"},
    {"--precision", NULL, AT(precision), CLI_CHOICE, LOADS, .choices = precisions, .fallback = "auto",
     .help = "Type of the operands of matrix products; auto is the faster on these devices"},
    {"--mesh", "NAME=N,...", AT(mesh), CLI_TEXT, RUNS | CLI_TOPOLOGY, .setting = "SHARDWEAVE_MESH",
     .help = "Sizes of replicate, shard and tensor; shard takes the ranks that remain (default: the "
             "planner's choice)"},
    {"--shares", "A,B,...|equal|auto|adaptive", AT(shares), CLI_TEXT, RUNS, .setting = "SHARDWEAVE_SHARES",
     .help = "Each rank's weight in the batch; auto measures them at the start, and adaptive follows the "
             "ranks' speeds during the run (default: auto if their hardware differs)"},
    {"--device", "cpu|cuda|opencl", AT(device), CLI_TEXT, (ALL & ~(CLI_TOKENIZE | CLI_DATA)) | CLI_PROBE,
     .setting = "SHARDWEAVE_DEVICE", .help = "What this rank computes on"},
    {"--workers", "N", AT(workers), CLI_TEXT, ALL | CLI_PROBE, .setting = "SHARDWEAVE_WORKERS",
     .help = "Worker threads of this rank"},

    {"--ranks", "N", AT(ranks), CLI_COUNT, CLI_PLAN, .fallback = "1", .help = "Ranks of the job"},
    {"--hosts", "N", AT(hosts), CLI_COUNT, CLI_PLAN,
     .help = "Hosts that the ranks are spread over, as evenly as can be (default: 1)"},
    {"--gflops", "X", AT(gflops), CLI_REAL, CLI_PLAN,
     .help = "One worker's GFLOP/s in matrix products (default: measure this machine)"},
    {"--link", "RATE", AT(link), CLI_TEXT, CLI_PLAN,
     .help = "What each rank can send, or with --hosts each host, such as 25gbit (default: the ranks share "
             "memory)"},
    {"--cluster", "FILE", AT(cluster), CLI_TEXT, CLI_PLAN,
     .help = "A description of the hosts, which may be unequal, in place of those four; 'topology --json' "
             "writes one"},
    {"--dump", "PASS", AT(dump), CLI_TEXT, CLI_PLAN,
     .help =
         "Print what a pass of the planner makes: lower, place, schedule, tile, route, group or allocate"},
    {"--dump-rank", "R", AT(dump_rank), CLI_WHOLE, CLI_PLAN, .fallback = "0",
     .help = "The rank whose plan --dump prints"},

    {"--hosts", "NAME[:RANKS],...", AT(host_list), CLI_TEXT, CLI_LAUNCH,
     .help =
         "The hosts to run on; the first has rank 0, and so the inputs and the outputs (default: those of "
         "the Slurm allocation, or else this one)"},
    {"--ranks", "N", AT(launch_ranks), CLI_COUNT, CLI_LAUNCH, .most = CLI_MOST_RANKS,
     .help = "Ranks of the job, divided evenly among the hosts that have no number of their own (default: "
             "one for "
             "each accelerator or NUMA node)"},
    {"--max-restarts", "N", AT(max_restarts), CLI_WHOLE, CLI_LAUNCH, .fallback = "10",
     .help = "Give up after this many restarts in a row that reach no new checkpoint"},

    {"--metrics", "FILE", AT(metrics), CLI_TEXT, TRAINS, .per_rank = true,
     .help = "Write one JSON object for each step"},
    {"--report", "FILE", AT(report), CLI_TEXT, TRAINS, .per_rank = true,
     .help = "Write a page with the run's curves and times (default: report.html in --out)"},
    {"--json", NULL, AT(json), CLI_SWITCH, ALL & ~CLI_GENERATE, .per_rank = true,
     .help = "Print the result as JSON, alone on standard output"},
    {"--help", NULL, AT(help), CLI_SWITCH, ALL | CLI_LAUNCH, .help = "Show this help"},
    {"--version", NULL, AT(version), CLI_SWITCH, ALL | CLI_LAUNCH, .help = "Show the release"},
    {0},
};
