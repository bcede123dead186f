package testenv

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// Process is a server that a test can crash, freeze and restart.
type Process struct {
	Addr string
	Dir  string

	t        T
	command  []string
	postgres bool
	asNobody bool // the program does not work as root
	ready    func() error
	cmd      *exec.Cmd
	leash    io.Closer
}

func (p *Process) launch() {
	p.t.Cleanup(p.Kill)
	p.Start()
}

// Start starts a server that was killed, and waits until it answers.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.Create(filepath.Join(p.Dir, "output.log"))
	require.NoError(p.t, err)
	p.cmd = p.prepare(p.command...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	require.NoError(p.t, p.cmd.Start())
	require.NoError(p.t, log.Close())
	p.leash = leash(p.t, p.cmd.Process.Pid)
	WaitUntil(p.t, "starting "+p.command[0], func() error {
		if err := p.ready(); err != nil {
			output, _ := os.ReadFile(log.Name())
			return startError{err, output}
		}
		return nil
	})
}

type startError struct {
	error
	output []byte
}

func (e startError) Error() string { return e.error.Error() + "\n" + string(e.output) }

// Kill ends the server at once, without letting it save anything.
func (p *Process) Kill() {
	if p.cmd == nil {
		return
	}
	p.Thaw()
	p.crash()
	_ = p.leash.Close()
	_ = p.cmd.Wait() // it reports the signal
	p.cmd = nil
}

// Stop shuts the server down cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	p.shutDown()
	err := p.cmd.Wait()
	_ = p.leash.Close()
	p.cmd = nil
	require.NoError(p.t, err)
}

// Restart is a clean stop and a start.
func (p *Process) Restart() {
	p.t.Helper()
	p.Stop()
	p.Start()
}

// run runs a helper program of the server to its end.
func (p *Process) run(command ...string) {
	output, err := p.prepare(command...).CombinedOutput()
	require.NoError(p.t, err, "%s", output)
}
