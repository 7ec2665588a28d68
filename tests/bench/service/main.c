#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "proto/count.h"
#include "tests/bench/service/service.h"

static const char help[] =
    "usage: service-bench [OPTION]... PART\n"
    "PART is transfers, small, beside-large, beside-long, launch, clients or rival-clients;\n"
    "or, for root, beside-many or "
    "shares.\n"
    "Uses the daemon at GEMMD_SOCKET. Rows are: work, our time and the rival's in us, notes.\n"
    "  --side N      of the large products (8192)\n"
    "  --percent N   of the usual time for each part (100)\n"
    "  --no-rival    leave cuBLASLt out\n";

struct service_options service = {.side = 8192, .rivals = true, .brief = 1};

static bool parse_options(int count, char **words)
{
    static const struct option table[] = {{"side", required_argument, NULL, 's'},
                                          {"percent", required_argument, NULL, 'p'},
                                          {"no-rival", no_argument, NULL, 'x'},
                                          {0}};
    for (int option; (option = getopt_long(count, words, "", table, NULL)) != -1;)
        if (option == 's')
            service.side = option_number(optarg, 16);
        else if (option == 'p')
            service.brief = option_number(optarg, 1) / 100.0;
        else if (option == 'x')
            service.rivals = false;
        else
            return false;
    return optind == count - 1;
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"transfers", part_transfers},
                 {"small", part_small},
                 {"beside-large", part_beside_large},
                 {"beside-long", part_beside_long},
                 {"launch", part_launch},
                 {"clients", part_clients},
                 {"rival-clients", part_rival_clients},
                 {"beside-many", part_beside_many},
                 {"shares", part_shares}};
    const bool understood = parse_options(count, words);
    for (size_t i = 0; understood && i < COUNT(parts); i++)
        if (strcmp(words[optind], parts[i].name) == 0)
            return parts[i].run(), 0;
    return fputs(help, stderr), 2;
}
