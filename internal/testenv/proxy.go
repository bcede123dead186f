package testenv

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

// Proxy stands between clients and a server on loopback, and can delay, hold and cut their traffic.
type Proxy struct {
	Addr string
	// Requests counts the chunks that clients have sent. A small request is one chunk.
	Requests atomic.Int64

	mu          sync.Mutex
	changed     *sync.Cond
	targets     []string
	turn        int
	allow       func(isRequest bool, data []byte) bool
	delay       time.Duration
	holdUp      bool
	holdDown    bool
	loseReplies int
	conns       map[net.Conn]bool
}

// StartProxy forwards until the end of the test. Several targets get new connections in turn.
func StartProxy(t T, targets ...string) *Proxy {
	p := &Proxy{targets: targets, conns: map[net.Conn]bool{}}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() { p.Point("") })
	p.Addr = listen(t, p.serve)
	return p
}

// listen serves connections on loopback until the end of the test, and returns its address.
func listen(t T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return listener.Addr().String()
}

// Point cuts all connections, and sends new ones to target. With "" they are refused.
func (p *Proxy) Point(target string) {
	p.update(func() {
		p.targets, p.holdUp, p.holdDown = []string{target}, false, false
		p.cut()
	})
}

// Cut closes all connections.
func (p *Proxy) Cut() { p.update(p.cut) }

// Delay adds d to each round trip.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// Hold keeps back requests, replies, both or neither.
func (p *Proxy) Hold(requests, replies bool) {
	p.update(func() { p.holdUp, p.holdDown = requests, replies })
}

// LoseReply closes the connection of the next reply instead of delivering it.
func (p *Proxy) LoseReply() { p.update(func() { p.loseReplies++ }) }

// Filter asks allow before each request and reply, and closes the connection instead if it says no.
func (p *Proxy) Filter(allow func(isRequest bool, data []byte) bool) {
	p.update(func() { p.allow = allow })
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) cut() {
	for conn := range p.conns {
		_ = conn.Close()
	}
	clear(p.conns)
}

func (p *Proxy) serve(client net.Conn) {
	var server net.Conn
	p.update(func() {
		if target := p.targets[p.turn%len(p.targets)]; target != "" {
			server, _ = net.Dial("tcp", target)
		}
		p.turn++
		if server != nil {
			p.conns[client], p.conns[server] = true, true
		}
	})
	if server == nil {
		_ = client.Close()
		return
	}
	go p.forward(client, server, true)
	p.forward(server, client, false)
}

func (p *Proxy) forward(from, to net.Conn, request bool) {
	defer p.update(func() {
		_, _ = from.Close(), to.Close()
		delete(p.conns, from)
		delete(p.conns, to)
	})
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		delay, deliver := p.admit(from, request, buffer[:n])
		if !deliver {
			return
		}
		time.Sleep(delay)
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) admit(from net.Conn, request bool, data []byte) (delay time.Duration, deliver bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.conns[from] && (request && p.holdUp || !request && p.holdDown) {
		p.changed.Wait()
	}
	switch {
	case p.allow != nil && !p.allow(request, data):
		return 0, false
	case request:
		p.Requests.Add(1)
		return p.delay, p.conns[from]
	case p.loseReplies > 0:
		p.loseReplies--
		return 0, false
	}
	return 0, p.conns[from]
}
