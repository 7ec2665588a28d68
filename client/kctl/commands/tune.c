/* kctl tune: heats among the likeliest candidates, then a final that also varies the order of tiles. */
#include <math.h>
#include <string.h>

#include "client/kctl/commands/commands.h"
#include "client/kctl/commands/problem_flags.h"
#include "client/kctl/profile/session.h"
#include "client/kctl/profile/sweep.h"
#include "proto/count.h"
#include "proto/dtype.h"

enum { USUAL_CANDIDATES = 32, FINALISTS = 3 };

/* A smaller lead than this is within the noise of timing, and the model's choice stands. */
static const double least_gain = 1.01;

struct tuner {
    struct session session;
    struct shape_list problems;
    int candidates;
    int wrong; /* runs that failed or gave a wrong result */
};

static bool same_kernel_and_slices(const json_t *first, const json_t *second)
{
    return strcmp(text_at(first, "kernel"), text_at(second, "kernel")) == 0 &&
           integer_at(first, "slices") == integer_at(second, "slices");
}

/* The model's choice, marked as such, and the other candidates with the least estimates. */
static gemmd_status shortlist(struct tuner *tuner, const struct problem *problem, json_t **entries)
{
    json_t *candidates, *model;
    TRY(session_candidates(&tuner->session, problem, &candidates, &model));
    entries_sort(candidates, "estimated_microseconds", false);
    *entries = json_array();
    if (json_object_set_new(model, "model", json_true()) == 0)
        json_array_append(*entries, model);
    EACH (candidate, candidates) {
        if (json_array_size(*entries) < (size_t)tuner->candidates && !*text_at(candidate, "refusal") &&
            !same_kernel_and_slices(candidate, model))
            json_array_append(*entries, candidate);
    }
    json_decref(candidates);
    json_decref(model);
    return GEMMD_OK;
}

static gemmd_status compile_shortlists(struct tuner *tuner, json_t *names)
{
    for (int index = 0; index < tuner->problems.count; index++) {
        json_t *entries;
        TRY(shortlist(tuner, &tuner->problems.shapes[index].problem, &entries));
        session_note_kernels(entries, names);
        json_decref(entries);
    }
    return session_compile(&tuner->session, names);
}

static json_t *choice_of(const json_t *entry)
{
    const struct preference choice = entry_preference(entry);
    return json_pack("{s:s, s:i, s:s, s:i}", "kernel", choice.kernel, "slices", choice.slices, "raster",
                     raster_name(choice.raster), "swizzle", choice.swizzle);
}

static void add_tile_orders(const json_t *entry, json_t *final)
{
    static const int swizzles[] = {1, 4, 8, 16};
    for (gemmd_raster raster = GEMMD_RASTER_ALONG_M; raster <= GEMMD_RASTER_ALONG_N; raster++)
        for (size_t index = 0; index < COUNT(swizzles); index++) {
            json_t *variant = choice_of(entry);
            json_object_set_new(variant, "raster", json_string(raster_name(raster)));
            json_object_set_new(variant, "swizzle", json_integer(swizzles[index]));
            json_array_append_new(final, variant);
        }
}

static json_t *finalists(const json_t *heats)
{
    json_t *final = json_array();
    EACH (entry, heats) {
        if (!entry_has_run(entry) || (entry_index >= FINALISTS && !true_at(entry, "model")))
            continue;
        json_t *again = choice_of(entry);
        json_object_set_new(again, "model", json_boolean(true_at(entry, "model")));
        json_array_append_new(final, again);
        if (entry_index == 0)
            add_tile_orders(entry, final);
    }
    return final;
}

static gemmd_status race(struct tuner *tuner, const struct problem *problem, json_t *entries)
{
    TRY(session_race(&tuner->session, problem, entries));
    EACH (entry, entries) {
        if (!entry_has_run(entry) && strcmp(text_at(entry, "status"), "refused") != 0) {
            notice("%s: %s: %s", text_at(entry, "kernel"), text_at(entry, "status"),
                   text_at(entry, "reason"));
            tuner->wrong++;
        }
    }
    return GEMMD_OK;
}

static gemmd_status store(const struct tuner *tuner, const struct problem *problem, const json_t *winner)
{
    const gemmd_options options = daemon_options(tuner->session.call, false);
    const struct preference choice = entry_preference(winner);
    struct channel channel;
    TRY(daemon_open(&options, true, &channel));
    struct writer *request = channel_begin(&channel, "tuning_put");
    put_text(request, "device", tuner->session.connection.device);
    put_double(request, "microseconds", number_at(winner, "microseconds"));
    put_map(request, "problem");
    problem_write(request, problem, NULL);
    put_end(request);
    put_map(request, "choice");
    preference_write(request, &choice);
    put_end(request);
    const gemmd_status status = channel_call(&channel, NULL, NULL, NULL);
    channel_close(&channel);
    return status == GEMMD_ERROR_DENIED ? FAIL(status, "%s; --dry-run races without storing", error_message())
                                        : status;
}

static gemmd_status crown(const struct tuner *tuner, const struct problem *problem, const json_t *final,
                          json_t *outcome)
{
    const json_t *winner = json_array_get(final, 0), *model = NULL;
    if (!entry_has_run(winner))
        return FAIL(GEMMD_ERROR_DEVICE, "no kernel gave a right result");
    EACH (entry, final)
        if (true_at(entry, "model") && entry_has_run(entry))
            model = entry;
    const double gain = number_at(model, "microseconds") / number_at(winner, "microseconds");
    winner = model && gain < least_gain ? model : winner;
    const bool storing = !flag_text(tuner->session.call, "dry-run");
    if (storing)
        TRY(store(tuner, problem, winner));
    json_object_update_new(outcome, choice_of(winner));
    json_object_update_new(outcome,
                           json_pack("{s:f, s:o, s:s?, s:o, s:o, s:b}", "microseconds",
                                     number_at(winner, "microseconds"), "tflops",
                                     json_finite(number_at(winner, "tflops")), "model_kernel",
                                     model ? text_at(model, "kernel") : NULL, "model_microseconds",
                                     json_finite(model ? number_at(model, "microseconds") : NAN), "gain",
                                     json_finite(!model            ? NAN
                                                 : winner == model ? 1
                                                                   : gain),
                                     "stored", storing));
    return GEMMD_OK;
}

static gemmd_status tune_problem(struct tuner *tuner, const struct problem *problem, json_t *outcome)
{
    json_t *heats;
    TRY(shortlist(tuner, problem, &heats));
    gemmd_status status = race(tuner, problem, heats);
    json_t *final = finalists(heats);
    json_object_set_new(outcome, "raced", json_integer((json_int_t)json_array_size(heats)));
    if (status == GEMMD_OK)
        status = race(tuner, problem, final);
    if (status == GEMMD_OK)
        status = crown(tuner, problem, final, outcome);
    json_decref(heats);
    json_decref(final);
    return status;
}

static gemmd_status tune_problems(struct tuner *tuner, json_t *report)
{
    json_t *names = json_object();
    const gemmd_status compiled = compile_shortlists(tuner, names);
    json_decref(names);
    TRY(compiled);
    double log_gain = 0;
    int compared = 0;
    EACH (outcome, json_object_get(report, "problems")) {
        const struct phrase name = problem_phrase(json_object_get(outcome, "problem"));
        progress_show((int64_t)outcome_index, tuner->problems.count, name.text);
        const gemmd_status status =
            tune_problem(tuner, &tuner->problems.shapes[outcome_index].problem, outcome);
        if (status != GEMMD_OK)
            return FAIL(status, "%s: %s", name.text, error_message());
        if (number_at(outcome, "gain") > 0) {
            log_gain += log(number_at(outcome, "gain"));
            compared++;
        }
    }
    json_object_set_new(report, "gain", json_finite(compared ? exp(log_gain / compared) : NAN));
    if (tuner->wrong)
        return FAIL(GEMMD_ERROR_DEVICE, "%s failed or gave a wrong result",
                    phrase_count(tuner->wrong, "run").text);
    return GEMMD_OK;
}

static gemmd_status tune_all(const struct call *call, struct tuner *tuner, json_t **report)
{
    if (!flag_text(call, "shapes") && !flag_text(call, "m") && !flag_text(call, "n") && !flag_text(call, "k"))
        return FAIL(GEMMD_ERROR_INVALID, "tune needs --shapes FILE, or --m, --n and --k");
    TRY(flag_integer(call, "candidates", 1, INT16_MAX, &tuner->candidates));
    TRY(sweep_from_flags(call, &tuner->problems));
    TRY(session_open(call, &tuner->session));
    if (!tuner->session.timing)
        return FAIL(GEMMD_ERROR_INVALID, "--profiling-iterations: tuning needs at least 1");
    *report = json_pack("{s:o, s:o, s:[]}", "device", json_text(tuner->session.connection.device),
                        "device_name", json_text(tuner->session.connection.name), "problems");
    for (int index = 0; index < tuner->problems.count; index++)
        json_array_append_new(json_object_get(*report, "problems"),
                              json_pack("{s:o, s:b}", "problem",
                                        problem_json(&tuner->problems.shapes[index].problem), "stored",
                                        false));
    if (tuner->session.connection.is_gpu)
        return tune_problems(tuner, *report);
    notice("this is the CPU device, which has one way to multiply: there is nothing to tune");
    return GEMMD_OK;
}

static gemmd_status run_tune(const struct call *call, json_t **report)
{
    struct tuner tuner = {.candidates = USUAL_CANDIDATES};
    const gemmd_status status = tune_all(call, &tuner, report);
    session_close(&tuner.session);
    shapes_free(&tuner.problems);
    return status;
}

static void print_tune(json_t *report)
{
    static const struct table_column columns[] = {{"PROBLEM", "name", CELL_TEXT},
                                                  {"WINNER", "kernel", CELL_TEXT},
                                                  {"SLICES", "slices", CELL_NUMBER},
                                                  {"TIME", "microseconds", CELL_TIME},
                                                  {"TFLOP/s", "tflops", CELL_NUMBER},
                                                  {"GAIN", "gain", CELL_NUMBER},
                                                  {0}};
    int64_t stored = 0;
    EACH (outcome, json_object_get(report, "problems")) {
        json_object_set_new(outcome, "name",
                            json_string(problem_phrase(json_object_get(outcome, "problem")).text));
        stored += true_at(outcome, "stored");
    }
    print_table(json_object_get(report, "problems"), columns);
    printf("\nStored %s for %s (%s).", phrase_count(stored, "winner").text, text_at(report, "device"),
           text_at(report, "device_name"));
    if (number_at(report, "gain") > 0)
        printf(" The geometric mean gain over the cost model is %.3f.", number_at(report, "gain"));
    printf("\n");
}

static const struct flag tune_flags[] = {
    {"candidates", "N", "Race this many of the cost model's likeliest. Default: 32.", 0},
    {"dry-run", NULL, "Race and report, but store nothing. Any user may.", 0},
    {0}};

const struct command tune_command = {
    .name = "tune",
    .summary = "Race the candidates for some shapes, and store the winners",
    .details =
        "Each candidate is verified before it is timed. Winners are kept in the cache under the device and "
        "toolchain, and serve every client from then on; that can change the last bits of their results. "
        "Storing is for root and the daemon's own user.",
    .examples =
        "kctl tune --shapes shapes.csv\nkctl tune --m=1,16,64 --n=4096 --k=4096 --A=bf16:row --B=bf16:column",
    .groups = {sweep_flags, problem_flags, tune_flags, data_flags, session_flags, device_flags},
    .run = run_tune,
    .print = print_tune};
