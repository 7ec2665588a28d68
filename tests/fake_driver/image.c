#include "tests/fake_driver/image.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A record of an .nv.info section is a format, an attribute, and 16 bits that are a value or a length. */
enum { FORMAT_SIZED = 4 };
enum { INFO_MAX_THREADS = 0x05, INFO_PARAMETER = 0x17, INFO_REGISTERS = 0x2f, INFO_CLUSTER = 0x3d };
enum { RESERVED_SHARED_BYTES = 1024 };

static void read_info(const unsigned char *at, const unsigned char *end, struct image *image)
{
    while (at + 4 <= end) {
        const unsigned value = at[2] | (unsigned)at[3] << 8, length = at[0] == FORMAT_SIZED ? value : 0;
        uint32_t words[3] = {0};
        memcpy(words, at + 4, length < sizeof words ? length : sizeof words);
        if (at[1] == INFO_PARAMETER)
            image->parameter_bytes = words[2] >> 18;
        else if (at[1] == INFO_MAX_THREADS)
            image->max_threads = words[0] * words[1] * words[2];
        else if (at[1] == INFO_CLUSTER)
            image->cluster = words[0] * words[1] * words[2];
        else if (at[1] == INFO_REGISTERS && words[1] > image->registers)
            image->registers = words[1];
        at += 4 + length;
    }
}

static int release_in(const char *text, size_t bytes)
{
    int major = 0, minor = 0;
    const char *found = memmem(text, bytes, "release ", 8);
    return found && sscanf(found + 8, "%d.%d", &major, &minor) == 2 ? major * 1000 + minor * 10 : 0;
}

static bool starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void read_section(const char *name, const char *data, size_t bytes, struct image *image)
{
    char exact[32];
    snprintf(exact, sizeof exact, "sm_%da", image->sm);
    if (starts(name, ".nv.info"))
        read_info((const unsigned char *)data, (const unsigned char *)data + bytes, image);
    if (starts(name, ".nv.constant0."))
        snprintf(image->kernel, sizeof image->kernel, "%s", name + strlen(".nv.constant0."));
    if (starts(name, ".nv.shared.") && !starts(name, ".nv.shared.reserved"))
        image->static_shared_bytes =
            bytes - (image->sm >= 90 && bytes >= RESERVED_SHARED_BYTES) * RESERVED_SHARED_BYTES;
    if (starts(name, ".note.nv.tkinfo")) {
        image->toolkit = release_in(data, bytes);
        image->exact |= memmem(data, bytes, exact, strlen(exact)) != NULL;
    }
}

static CUresult read_cubin(const char *bytes, struct image *image)
{
    Elf64_Ehdr header;
    Elf64_Shdr names, section;
    memcpy(&header, bytes, sizeof header);
    if (header.e_machine != EM_CUDA || header.e_shentsize != sizeof section)
        return CUDA_ERROR_INVALID_IMAGE;
    if (header.e_ident[EI_ABIVERSION] < 8) {
        image->sm = (int)(header.e_flags & 0xff);
        image->exact = header.e_flags & 0x800;
        image->toolkit = (int)(header.e_version / 10 * 1000 + header.e_version % 10 * 10);
    } else {
        image->sm = (int)(header.e_flags >> 8 & 0xff);
    }
    memcpy(&names, bytes + header.e_shoff + header.e_shstrndx * sizeof section, sizeof section);
    for (size_t i = 0; i < header.e_shnum; i++) {
        memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
        read_section(bytes + names.sh_offset + section.sh_name, bytes + section.sh_offset, section.sh_size,
                     image);
    }
    return CUDA_SUCCESS;
}

static CUresult read_ptx(const char *text, struct image *image)
{
    const char *target = strstr(text, "\n.target sm_"), *entry = strstr(text, ".entry ");
    if (!target || !entry || sscanf(entry, ".entry %127[A-Za-z0-9_]", image->kernel) != 1)
        return CUDA_ERROR_INVALID_IMAGE;
    char *suffix = NULL;
    image->ptx = true;
    image->sm = (int)strtol(target + strlen("\n.target sm_"), &suffix, 10);
    image->exact = *suffix == 'a';
    image->toolkit = release_in(text, (size_t)(target - text));
    const char *size = strpbrk(entry, "[)");
    image->parameter_bytes = size && *size == '[' ? (unsigned)atoi(size + 1) : 0;
    return CUDA_SUCCESS;
}

CUresult image_read(const void *bytes, struct image *image)
{
    *image = (struct image){0};
    return starts(bytes, ELFMAG) ? read_cubin(bytes, image) : read_ptx(bytes, image);
}
