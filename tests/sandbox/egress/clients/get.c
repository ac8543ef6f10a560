/* get http://HOST: print the reply. It is linked statically with musl, which has its own resolver.
 */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    const char *host = argv[argc - 1] + strlen("http://");
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG}, *found;
    int error = getaddrinfo(host, "80", &hints, &found);
    if (error != 0) {
        fprintf(stderr, "%s\n", error == EAI_NONAME ? "no such name" : gai_strerror(error));
        return 1;
    }
    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(fd, found->ai_addr, found->ai_addrlen) < 0) {
        perror("connect");
        return 1;
    }
    dprintf(fd, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host);
    char buffer[512];
    for (ssize_t count; (count = read(fd, buffer, sizeof buffer)) > 0;) {
        fwrite(buffer, 1, (size_t)count, stdout);
    }
    return 0;
}
