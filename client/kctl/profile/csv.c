#include "client/kctl/profile/csv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/kctl/formats/file.h"

const struct flag csv_flags[] = {
    {"output", "FILE", "Write the results as CSV. A name without a suffix gets .gemm.csv.", 'o'},
    {"append", "[BOOL]", "Add to that file instead of replacing it.", 0},
    {"tags", "NAME:TEXT,...", "Put these columns first in it.", 0},
    {0}};

static const char columns[] =
    "Problem,Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,B,C,D,alpha,beta,batch_count,bias,"
    "activation,precision,schedule,split,split_k_slices,raster_order,swizzle_size,cta_m,cta_n,cta_k,cluster_"
    "m,"
    "cluster_n,stages,Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs\n";

/* A user's text stays text: a spreadsheet would run one that begins like a formula. */
static void write_tag(FILE *stream, const char *text)
{
    char *end;
    (void)strtod(text, &end);
    const bool formula = *text && strchr("=+-@\t\r", *text) && *end, quoted = strpbrk(text, "\",;\t\r\n");
    (void)fprintf(stream, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *text; text++)
        (void)fprintf(stream, *text == '"' ? "%c\"" : "%c", *text);
    (void)fputs(quoted ? "\"," : ",", stream);
}

static void write_header(FILE *stream, json_t *tags)
{
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
        write_tag(stream, json_object_iter_key(at));
    (void)fputs(columns, stream);
}

static gemmd_status read_tags(const struct call *call, json_t *tags)
{
    char text[4096], *rest;
    TRY(flag_joined(call, "tags", text, sizeof text));
    for (char *tag = strtok_r(text, ",", &rest); tag; tag = strtok_r(NULL, ",", &rest)) {
        char *colon = strchr(tag, ':');
        if (!colon)
            return FAIL(GEMMD_ERROR_INVALID, "--tags: '%s' is not NAME:TEXT", tag);
        *colon = '\0';
        if (json_object_set_new(tags, tag + strspn(tag, " "), json_text(colon + 1)) != 0)
            return FAIL(GEMMD_ERROR_INVALID, "--tags: a name is not UTF-8");
    }
    return GEMMD_OK;
}

static gemmd_status check_header(const struct csv *csv)
{
    struct file_bytes file;
    char *header = NULL;
    size_t size = 0;
    TRY(file_load(csv->path, (size_t)1 << 40, &file));
    FILE *stream = open_memstream(&header, &size);
    if (stream) {
        write_header(stream, csv->tags);
        (void)fclose(stream);
    }
    const bool same = header && file.size >= size && memcmp(file.data, header, size - 1) == 0;
    free(header);
    file_release(&file);
    return same ? GEMMD_OK : FAIL(GEMMD_ERROR_INVALID, "cannot append to %s: its columns differ", csv->path);
}

gemmd_status csv_prepare(const struct call *call, struct csv *csv)
{
    const char *path = flag_text(call, "output");
    struct stat about;
    csv->tags = json_object();
    TRY(read_tags(call, csv->tags));
    TRY(flag_boolean(call, "append", &csv->append));
    if (!path)
        return GEMMD_OK;
    const bool special = stat(path, &about) == 0 && !S_ISREG(about.st_mode);
    char *name;
    if (asprintf(&name, "%s%s", path, special || strchr(basename(path), '.') ? "" : ".gemm.csv") < 0)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for a file name");
    csv->path = name;
    csv->append = csv->append && stat(name, &about) == 0 && about.st_size > 0;
    return csv->append ? check_header(csv) : file_check_creatable(name);
}

static void write_fields(FILE *stream, const json_t *object, const char *const *keys)
{
    for (; *keys; keys++)
        (void)fprintf(stream, "%s,", phrase_value(json_object_get(object, *keys)).text);
}

static void write_items(FILE *stream, const json_t *list, size_t count)
{
    for (size_t index = 0; index < count; index++)
        (void)fprintf(stream, "%s,", phrase_value(json_array_get(list, index)).text);
}

static void write_row(const struct csv *csv, int number, const json_t *outcome, const json_t *entry)
{
    const char *status = text_at(entry, "status");
    const bool refused = strcmp(status, "refused") == 0, failed = strcmp(status, "failed") == 0;
    const double bytes = number_at(outcome, "bytes"), flops = number_at(outcome, "flops");
    for (void *at = json_object_iter(csv->tags); at; at = json_object_iter_next(csv->tags, at))
        write_tag(csv->stream, json_string_value(json_object_iter_value(at)));
    (void)fprintf(csv->stream, "%d,gemmd,gemm,%s,%s,%s,", number, text_at(entry, "kernel"),
                  refused ? "not_supported" : status,
                  refused  ? "error_not_supported"
                  : failed ? "error_internal"
                           : "success");
    write_fields(csv->stream, json_object_get(outcome, "problem"),
                 (const char *[]){"m", "n", "k", "A", "B", "C", "D", "alpha", "beta", "batch", "bias",
                                  "activation", "precision", NULL});
    write_fields(csv->stream, entry,
                 (const char *[]){"schedule", "split", "slices", "raster", "swizzle", NULL});
    write_items(csv->stream, json_object_get(entry, "tile"), 3);
    write_items(csv->stream, json_object_get(entry, "cluster"), 2);
    write_fields(csv->stream, entry, (const char *[]){"stages", NULL});
    (void)fprintf(csv->stream, "%.0f,%.0f,%.6g,", bytes, flops, flops / bytes);
    if (number_at(entry, "microseconds") > 0)
        (void)fprintf(csv->stream, "%.6g,%.6g,%.6g\n", number_at(entry, "microseconds") / 1e3,
                      number_at(entry, "gb_per_s"), number_at(entry, "tflops") * 1e3);
    else
        (void)fputs(",,\n", csv->stream);
}

gemmd_status csv_write(struct csv *csv, int number, const json_t *outcome)
{
    if (!csv->path)
        return GEMMD_OK;
    if (!csv->stream && (csv->stream = fopen(csv->path, csv->append ? "ae" : "we")) && !csv->append)
        write_header(csv->stream, csv->tags);
    if (csv->stream)
        EACH (entry, json_object_get(outcome, "results"))
            write_row(csv, number, outcome, entry);
    if (!csv->stream || fflush(csv->stream) != 0 || ferror(csv->stream))
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot write %s: %s", csv->path, strerror(errno));
    return GEMMD_OK;
}

void csv_close(struct csv *csv)
{
    if (csv->stream)
        (void)fclose(csv->stream);
    free(csv->path);
    json_decref(csv->tags);
}
