//go:build unix

package testenv

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/stretchr/testify/require"
)

const (
	canStartServers = true
	nobody          = 65534
)

func (p *Process) prepare(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = p.Dir
	if p.asNobody && os.Geteuid() == 0 {
		require.NoError(p.t, filepath.WalkDir(p.Dir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Lchown(path, nobody, nobody))
		}))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (p *Process) crash() {
	signal := syscall.SIGKILL
	if p.postgres {
		signal = syscall.SIGQUIT // as abrupt, and it reaches the backends too
	}
	_ = p.cmd.Process.Signal(signal)
}

func (p *Process) shutDown() {
	signal := syscall.SIGTERM
	if p.postgres {
		signal = syscall.SIGINT // SIGTERM would wait for the clients to leave
	}
	_ = p.cmd.Process.Signal(signal)
}

// Freeze stops the server where it is. Its connections stay open.
func (p *Process) Freeze() { _ = p.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }

type watchdog struct {
	cmd  *exec.Cmd
	pipe io.Closer
}

// leash kills a server if this process dies first, as it does when a test times out.
func leash(t T, pid int) io.Closer {
	cmd := exec.Command("sh", "-c", `trap '' INT; read -r _; kill -KILL "$0"`, strconv.Itoa(pid))
	pipe, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return watchdog{cmd, pipe}
}

func (w watchdog) Close() error {
	_ = w.cmd.Process.Kill()
	return w.cmd.Wait()
}
