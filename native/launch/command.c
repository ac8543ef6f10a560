/* The command's process, from its clone to its exec. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"
#include "kernel.h"

enum {
    CANNOT_RUN = 126,
    NOT_FOUND = 127
};

/* Since new privileges are forbidden too, not even root gets these back from an exec. */
static void drop_capabilities(void)
{
    uint32_t header[2] = {CAPABILITY_VERSION_3, 0};
    uint32_t none[6] = {0};
    must(syscall(SYS_capset, header, none), "drop capabilities");
}

/* What the user had Stella ignore stays ignored, as under nohup. Python's own two do not. */
static void reset_signals(void)
{
    const struct sigaction by_default = {.sa_handler = SIG_DFL};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != SIG_DFL &&
            (now.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ)) {
            must(sigaction(number, &by_default, NULL), "reset signals");
        }
    }
}

/* Wait for launch_start. The kernel gives its descriptors the lowest free numbers, in order. */
static void receive_descriptors(void)
{
    const char *step = "receive the command";
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(COMMAND_FDS * sizeof(int))];
    char byte;
    struct iovec data = {.iov_base = &byte, .iov_len = 1};
    struct msghdr message = {
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    for (int fd = 0; fd < COMMAND_FDS; fd++) {
        close(fd);
    }
    if (must(recvmsg(CHANNEL_FD, &message, 0), step) == 0) {
        _exit(0);
    }
    errno = EMFILE;
    must(message.msg_flags & MSG_CTRUNC ? -1 : 0, step);
}

/* Returns exec's errno. A file with no #! line is a shell script, as it is to execvp. */
static int exec_file(const struct call *call, char *path)
{
    execve(path, call->argv, call->envp);
    if (errno != ENOEXEC) {
        return errno;
    }
    call->argv[-1] = "sh";
    call->argv[0] = path;
    execve("/bin/sh", call->argv - 1, call->envp);
    return ENOEXEC;
}

static const char *search_path(char *const *envp)
{
    for (; *envp != NULL; envp++) {
        if (strncmp(*envp, "PATH=", 5) == 0) {
            return *envp + 5;
        }
    }
    return "/usr/local/bin:/usr/bin:/bin";
}

/* execvpe would search Stella's PATH, not the command's. */
static int exec_program(const struct call *call)
{
    char *name = call->argv[0];
    if (strchr(name, '/') != NULL || *name == '\0') {
        return exec_file(call, name);
    }
    int verdict = ENOENT;
    for (const char *folder = search_path(call->envp);; folder++) {
        char path[PATH_MAX] = "";
        size_t size = strcspn(folder, ":");
        if (size + strlen(name) + 2 <= sizeof path) {
            memcpy(path, folder, size);
            append(path, sizeof path, size > 0 ? "/" : "");
            append(path, sizeof path, name);
            int error = exec_file(call, path);
            /* A folder that cannot be searched does not mean that the program is in it. */
            if (error == EACCES && access(path, F_OK) == 0) {
                verdict = error;
            } else if (error != EACCES && error != ENOENT && error != ENOTDIR) {
                return error;
            }
        }
        folder += size;
        if (*folder == '\0') {
            return verdict;
        }
    }
}

/* A prepared call can wait for hours, and cleaners of /tmp remove empty folders. */
static bool is_stale(const struct call *call)
{
    if (call->policy.namespaces) {
        return !mounts_are_intact(call);
    }
    return call->policy.is_ahead && access(temp_folder(call), F_OK) < 0;
}

int command_main(void *argument)
{
    struct call *call = argument;

    /* The init has one thread, so this means what it says. */
    must(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0), "tie the command to the init");
    if (!call->policy.shares_terminal) {
        must(setsid(), "leave the terminal");
    }
    reset_signals();
    if (call->policy.confined) {
        drop_capabilities();
        if (call->ruleset >= 0) {
            enforce_ruleset(call->ruleset);
        }
        call->listener = install_filter(&call->policy);
    }

    /* All of the above can be done ahead. What follows is all that a prepared call still costs. */
    receive_descriptors();
    if (is_stale(call)) {
        send_report(CHANNEL_FD, &(struct report){.kind = REPORT_STALE});
        return CANNOT_RUN;
    }
    umask((mode_t)call->umask);
    must_at(chdir(call->words[0]), "enter the folder", call->words[0]);
    if (call->is_probe) {
        /* There will be no exec to wake the init, which has the probe's attempts to answer. */
        call->is_starting = 0;
        syscall(SYS_futex, &call->is_starting, WAKE_FUTEX, 1);
        return run_probe(call);
    }

    sigset_t none;
    sigemptyset(&none);
    must(sigprocmask(SIG_SETMASK, &none, NULL), "reset signals");
    int error = exec_program(call);
    send_report(CHANNEL_FD, &(struct report){.kind = REPORT_NOT_RUN, .number = error});
    return error == ENOENT ? NOT_FOUND : CANNOT_RUN;
}
