package faults

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/integration"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

var long = integration.Long

var total struct{ losses, keys atomic.Int64 }

func TestMain(m *testing.M) {
	integration.Main(m)
	fmt.Printf("%d state losses, %d keys checked\n", total.losses.Load(), total.keys.Load())
}

func rounds(usual, inLongRun int) int {
	if *long {
		return inLongRun
	}
	return usual
}

// A sequenceWorkload is clients that draw all the time, in small and large blocks.
type sequenceWorkload struct {
	*testing.T
	issuedKeyLog
	tags []string
	// open returns the strategies of client number n, and what to close after them.
	open func(n int) ([]strategies.Strategy, io.Closer)

	clients  []*member
	joined   int
	failures atomic.Int64
	failure  atomic.Pointer[error]
}

type member struct {
	callCounts []callCount // for each tag
	leave      func()
}

// A callCount is the number of successful calls of one goroutine, and the number that progress waits for.
type callCount struct{ served, target atomic.Int64 }

func (c *callCount) isBelowTarget() bool { return c.served.Load() < c.target.Load() }

func newSequenceWorkload(t *testing.T, tags []string, open func(int) ([]strategies.Strategy, io.Closer)) *sequenceWorkload {
	c := &sequenceWorkload{T: t, tags: tags, open: open}
	t.Cleanup(func() {
		c.retire(0)
		c.check(t)
	})
	c.join(2)
	c.progress()
	return c
}

func (c *sequenceWorkload) join(n int) {
	for range n {
		list, connection := c.open(c.joined)
		c.joined++
		p := idgen.New(list...)
		m := &member{callCounts: make([]callCount, len(c.tags))}
		ctx, stop := context.WithCancel(context.Background())
		var callers sync.WaitGroup
		for i, tag := range c.tags {
			seq, err := p.Sequence(tag)
			require.NoError(c, err)
			callers.Go(func() { c.draw(ctx, seq, tag, &m.callCounts[i]) })
		}
		m.leave = func() {
			stop()
			callers.Wait()
			assert.NoError(c, p.Close())
			if connection != nil {
				_ = connection.Close()
			}
		}
		c.clients = append(c.clients, m)
	}
}

func (c *sequenceWorkload) draw(ctx context.Context, seq *idgen.Sequence, tag string, calls *callCount) {
	sizes, buffer := []int{1, 1, 1, 10, 1, 1000, 1, 50000}, make([]int64, 50000)
	for i := 0; ctx.Err() == nil; i++ {
		keys := buffer[:sizes[i%len(sizes)]]
		if err := seq.NextN(ctx, keys); err != nil {
			if assert.ErrorIs(c, err, idgen.ErrUnavailable); ctx.Err() == nil {
				c.failures.Add(1)
				c.failure.Store(&err)
			}
			time.Sleep(5 * time.Millisecond) // a call can fail at once
			continue
		}
		c.addKeys(tag, keys)
		calls.served.Add(1)
		switch {
		case strings.HasPrefix(tag, "redis") && !strings.Contains(tag, "cached"): // these must compete within a millisecond
		case *long || calls.isBelowTarget():
			time.Sleep(100 * time.Microsecond) // or these would starve the servers of CPU
		default:
			time.Sleep(10*time.Millisecond + time.Duration(len(keys))*2*time.Microsecond) // which leaves CPU time to parallel tests
		}
	}
}

// retire stops all but the newest few clients.
func (c *sequenceWorkload) retire(keep int) {
	var leaving sync.WaitGroup
	for ; len(c.clients) > keep; c.clients = c.clients[1:] {
		leaving.Go(c.clients[0].leave)
	}
	leaving.Wait()
}

// progress waits until every client has drawn some more from every sequence.
func (c *sequenceWorkload) progress() {
	c.Helper()
	for _, m := range c.clients {
		for i := range m.callCounts {
			m.callCounts[i].target.Store(m.callCounts[i].served.Load() + int64(rounds(16, 256)))
		}
	}
	for _, m := range c.clients {
		for i, tag := range c.tags {
			testenv.WaitUntil(c, "service for "+tag, func() error {
				if m.callCounts[i].isBelowTarget() {
					return fmt.Errorf("no progress, last error: %w", *cmp.Or(c.failure.Load(), new(io.ErrNoProgress)))
				}
				return nil
			})
		}
	}
}

// lose causes a loss of state and has new clients join. In even rounds all others leave before
// the store is back, so that nothing that a client remembers can hide the loss.
func (c *sequenceWorkload) lose(round int, breakStore, recoverStore func()) {
	c.Helper()
	breakStore()
	c.retire(round % 2 * 2)
	recoverStore()
	total.losses.Add(1)
	c.join(2)
	c.progress()
}

func (c *sequenceWorkload) requireNoFailure() {
	c.Helper()
	if err := c.failure.Load(); err != nil {
		c.Fatalf("%d calls failed, the last with: %v", c.failures.Load(), *err)
	}
}

func nothing() {}

func sequence(t *testing.T, config idgen.Config, s strategies.Strategy, tag string) (*idgen.Plugin, *idgen.Sequence) {
	t.Helper()
	p := config.New(s)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	seq, err := p.Sequence(tag)
	require.NoError(t, err)
	return p, seq
}

func next(t *testing.T, seq *idgen.Sequence) int64 {
	t.Helper()
	key, err := seq.Next(context.Background())
	require.NoError(t, err)
	return key
}

func onKinds(t *testing.T, kinds []testenv.Kind, test func(*testing.T, testenv.Kind)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}
