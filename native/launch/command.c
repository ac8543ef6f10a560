/* The command's process, from clone to exec. It is the init's child, and takes on the limits that
 * the init must stay free of: no capabilities, a nested Landlock domain and the seccomp filter. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "internal.h"

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* With PR_SET_NO_NEW_PRIVS, not even root regains these on exec. */
static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    must(syscall(__NR_capset, &header, none), "drop capabilities");
}

/* Signals that Stella inherited as ignored stay ignored, as under nohup. SIGPIPE and SIGXFSZ, which
 * Python itself ignores, do not. */
static void reset_signals(void)
{
    const struct sigaction default_action = {.sa_handler = SIG_DFL};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction current;
        if (sigaction(number, NULL, &current) == 0 && current.sa_handler != SIG_DFL &&
            (current.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ)) {
            must(sigaction(number, &default_action, NULL), "reset signals");
        }
    }
}

/* Block until launch_start. SCM_RIGHTS assigns the lowest free descriptors, in order. */
static void receive_fds(void)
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
    if (must(syscall(__NR_recvmsg, CHANNEL_FD, &message, 0, UNSUPERVISED_RECVMSG), step) == 0) {
        _exit(0);
    }
    errno = EMFILE;
    must(message.msg_flags & MSG_CTRUNC ? -1 : 0, step);
}

/* Returns exec's errno. A file with no #! line is a shell script, as it is to execvp. */
static int exec_file(const struct launch *launch, char *path)
{
    execve(path, launch->argv, launch->envp);
    if (errno != ENOEXEC) {
        return errno;
    }
    launch->argv[-1] = "sh";
    launch->argv[0] = path;
    execve("/bin/sh", launch->argv - 1, launch->envp);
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
static int exec_program(const struct launch *launch)
{
    char *name = launch->argv[0];
    if (strchr(name, '/') != NULL || *name == '\0') {
        return exec_file(launch, name);
    }
    int result = ENOENT;
    for (const char *dir = search_path(launch->envp);; dir++) {
        char path[PATH_MAX] = "";
        size_t size = strcspn(dir, ":");
        if (size + strlen(name) + 2 <= sizeof path) {
            memcpy(path, dir, size);
            append(path, sizeof path, size > 0 ? "/" : "");
            append(path, sizeof path, name);
            int error = exec_file(launch, path);
            /* EACCES may only mean that the directory cannot be searched. */
            if (error == EACCES && access(path, F_OK) == 0) {
                result = error;
            } else if (error != EACCES && error != ENOENT && error != ENOTDIR) {
                return error;
            }
        }
        dir += size;
        if (*dir == '\0') {
            return result;
        }
    }
}

/* A prewarmed sandbox can wait for hours, and /tmp cleaners remove empty directories. */
static bool is_stale(const struct launch *launch)
{
    if (launch->options.namespaces) {
        return !mounts_are_intact(launch);
    }
    return launch->options.prewarm && access(temp_dir(launch), F_OK) < 0;
}

int command_main(void *arg)
{
    struct launch *launch = arg;

    /* PR_SET_PDEATHSIG follows the parent thread, and the init has only one. */
    must(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0), "tie the command to the init");
    if (!launch->options.shares_terminal) {
        must(setsid(), "leave the terminal");
    }
    reset_signals();
    if (launch->options.confined) {
        drop_capabilities();
        if (launch->ruleset_fd >= 0 && !launch->options.shares_stdio) {
            landlock_restrict(launch->ruleset_fd);
        }
        launch->notify_fd = install_seccomp_filter(&launch->options);
    }

    /* A prewarmed sandbox waits here, so only what follows adds to the latency of its launch. */
    receive_fds();
    if (launch->ruleset_fd >= 0 && launch->options.shares_stdio) {
        /* The daemon's stdio is each caller's in turn, so its rules cannot be made in advance. */
        landlock_allow_stdio(launch);
        landlock_restrict(launch->ruleset_fd);
    }
    if (is_stale(launch)) {
        send_report(CHANNEL_FD, &(struct report){.kind = REPORT_STALE});
        return EXIT_CANNOT_EXECUTE;
    }
    umask((mode_t)launch->umask);
    must_at(chdir(launch->strings[0]), "enter the folder", launch->strings[0]);
    if (launch->is_probe) {
        /* A probe does not exec, so wake the init here to handle its seccomp notifications. */
        launch->awaiting_exec = 0;
        syscall(__NR_futex, &launch->awaiting_exec, FUTEX_WAKE, 1);
        return run_probe(launch);
    }

    sigset_t none;
    sigemptyset(&none);
    must(sigprocmask(SIG_SETMASK, &none, NULL), "reset signals");
    int error = exec_program(launch);
    send_report(CHANNEL_FD, &(struct report){.kind = REPORT_EXEC_FAILED, .number = error});
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}
