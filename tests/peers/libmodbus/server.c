/* A libmodbus device: `server tcp PORT` or `server rtu DEVICE`.
   Holding register n holds n, input register n holds 1000 + n, every third coil and every second input is on. */
#include <errno.h>
#include <modbus.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 3000 };

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int tcp = strcmp(argv[1], "tcp") == 0, listener = -1;
    modbus_t *link = tcp ? modbus_new_tcp("127.0.0.1", atoi(argv[2])) : modbus_new_rtu(argv[2], 115200, 'N', 8, 1);
    modbus_mapping_t *map = modbus_mapping_new(SIZE, SIZE, SIZE, SIZE);
    for (int n = 0; n < SIZE; n++) {
        map->tab_registers[n] = n;
        map->tab_input_registers[n] = 1000 + n;
        map->tab_bits[n] = n % 3 == 0;
        map->tab_input_bits[n] = n % 2 == 0;
    }
    if (!tcp) modbus_set_slave(link, 1);
    if ((tcp ? (listener = modbus_tcp_listen(link, 4)) : modbus_connect(link)) < 0) {
        fprintf(stderr, "%s\n", modbus_strerror(errno));
        return 1;
    }
    puts("ready");
    fflush(stdout);

    uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
    for (;;) {
        if (tcp && modbus_tcp_accept(link, &listener) < 0) return 1;
        int length;
        while ((length = modbus_receive(link, request)) >= 0)
            if (length > 0) modbus_reply(link, request, length, map);
        if (tcp) modbus_close(link);
        else if (errno == ECONNRESET || errno == EIO) return 0;
    }
}
