package testenv

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

const haproxyConfig = `global
  maxconn 400
listen sql
  bind %s
  mode tcp
  balance roundrobin
  retries 3
  option redispatch 1
  timeout connect 1s
  timeout client 10m
  timeout server 10m
`

// StartHAProxy gives new connections to the servers in turn, and passes over one that refuses them.
func StartHAProxy(t T, servers ...*SQL) *Process {
	t.Helper()
	program := find(t, "HAProxy", "haproxy", nil)
	p := &Process{t: t, Addr: address(reservePort(t)), Dir: tempDir(t)}
	config := fmt.Appendf(nil, haproxyConfig, p.Addr)
	for i, server := range servers {
		config = fmt.Appendf(config, "  server node%d %s\n", i, server.Addr)
	}
	file := filepath.Join(p.Dir, "haproxy.cfg")
	require.NoError(t, os.WriteFile(file, config, 0o600))
	p.command = []string{program, "-db", "-f", file}
	p.ready = func() error {
		conn, err := net.Dial("tcp", p.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	p.launch()
	return p
}
