package redisid

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

// A server is one primary.
type server struct {
	client redis.UniversalClient
	// timed returns a copy of client that obeys the deadline of a context, or nil if there can be none.
	timed func() *redis.Client
	tag   string // ends every key: a hash tag in braces, or nothing
	// severalSlots says that a sequence and its daily key are in different slots of a Cluster.
	severalSlots atomic.Bool
	health       partition.Health
}

func newServer(client redis.UniversalClient, tag string) *server {
	s := &server{client: client, tag: tag}
	node, isNode := client.(*redis.Client)
	s.severalSlots.Store(!isNode && tag == "")
	// The copy is made at first use, so that it has the hooks that the application adds after New.
	s.timed = sync.OnceValue(func() *redis.Client {
		// A time-out of -2, which Options shows as -1, says that connections take no deadlines.
		if !isNode || !copiesKeepHooks() || node.Options().ReadTimeout < 0 || node.Options().WriteTimeout < 0 {
			return nil
		}
		timed := node.WithTimeout(node.Options().ReadTimeout) // shares the pool, but not the options
		timed.Options().WriteTimeout = node.Options().WriteTimeout
		timed.Options().ContextTimeoutEnabled = true
		return timed
	})
	return s
}

// copiesKeepHooks reports whether go-redis is v9.24 or later. Before that, a copy of a client skips
// the application's hooks, which may trace commands or even rename their keys.
func copiesKeepHooks() bool {
	var minor int
	_, _ = fmt.Sscanf(redis.Version(), "9.%d", &minor)
	return minor >= 24
}

// run runs a script. The error is in the command that it returns.
func (s *server) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	cmd, err := call(ctx, s, func(c redis.UniversalClient) (*redis.Cmd, error) {
		cmd := script.Run(ctx, c, keys, args...)
		return cmd, cmd.Err()
	})
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return cmd
}

func (s *server) incrBy(ctx context.Context, key string, n int64) (int64, error) {
	return call(ctx, s, func(c redis.UniversalClient) (int64, error) { return c.IncrBy(ctx, key, n).Result() })
}

// call runs a request and returns by the deadline of ctx, even from a frozen server.
func call[T any](ctx context.Context, s *server, request func(redis.UniversalClient) (T, error)) (T, error) {
	if timed := s.timed(); timed != nil {
		result, err := request(timed)
		return result, classify(err)
	}
	// Other clients may ignore the deadline. An abandoned request ends at their own time-out.
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = request(s.client)
		if cluster, ok := s.client.(*redis.ClusterClient); ok && err != nil {
			cluster.ReloadState(ctx) // or it may not learn of a failover for a minute
		}
		done <- err
	}()
	select {
	case err := <-done:
		return result, classify(err)
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}

// lastingError matches an ACL error, as the versions of Redis word it, and a key of another type.
var lastingError = regexp.MustCompile(`NOPERM|ACL failure|user executing the script|WRONGTYPE`)

// classify marks the errors that no retry can cure.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if _, cause, fromScript := strings.Cut(err.Error(), "MISCONFIGURED "); fromScript {
		return fmt.Errorf("%w: %s", strategies.ErrMisconfigured, cause)
	}
	if lastingError.MatchString(err.Error()) {
		return fmt.Errorf("%w: %w", strategies.ErrMisconfigured, err)
	}
	return err
}
