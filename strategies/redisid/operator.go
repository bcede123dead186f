package redisid

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gorm-idgen/idgen/strategies"
)

// Raise keeps all later keys of a prefix in mode=counter above floor, on every primary. It never
// lowers a counter, and is safe beside running writers, which first use up the keys in their caches.
func (s *Strategy) Raise(ctx context.Context, prefix string, floor int64) error {
	err := cmp.Or(s.err, checkPrefix(prefix))
	if err == nil {
		err = s.raiseOnEachServer(ctx, prefix, floor)
	}
	if err != nil {
		return fmt.Errorf("idgen: %s: %w", s.name, err)
	}
	return nil
}

func (s *Strategy) raiseOnEachServer(ctx context.Context, prefix string, floor int64) (errs error) {
	for i, server := range s.servers {
		if err := server.run(ctx, counterRaise, counterKeys(server, prefix), time.Now().UnixMilli(), floor).Err(); err != nil {
			errs = errors.Join(errs, fmt.Errorf("raising %q on primary %d: %w", prefix, i+1, err))
		}
	}
	return errs
}

// Status lists the sequences of the default mode and of mode=counter on every primary. It changes
// nothing, and needs the right to SCAN.
func (s *Strategy) Status(ctx context.Context) ([]strategies.Status, error) {
	if s.err != nil {
		return nil, fmt.Errorf("idgen: %s: %w", s.name, s.err)
	}
	servers := s.servers
	if s.untagged != nil {
		servers = []*server{s.untagged} // all tags share its client
	}
	var all []strategies.Status
	for i, server := range servers {
		found, err := call(ctx, server, func(c redis.UniversalClient) ([]strategies.Status, error) { return s.readAll(ctx, c, i+1) })
		if err != nil {
			return nil, fmt.Errorf("idgen: %s: primary %d: %w", s.name, i+1, err)
		}
		all = append(all, found...)
	}
	slices.SortFunc(all, func(a, b strategies.Status) int {
		return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Primary, b.Primary))
	})
	return all, nil
}

// stateKey matches the name of a sequence's hash. Its groups are the mode, the prefix and a hash tag.
var stateKey = regexp.MustCompile(`^idgen:(mark:|counter:\{?icr:)([^{}]*)(\{[^{}]+\})?\}?$`)

func (s *Strategy) readAll(ctx context.Context, c redis.UniversalClient, primary int) (found []strategies.Status, _ error) {
	keys, err := scan(ctx, c, "idgen:*")
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		name := stateKey.FindStringSubmatch(key)
		if name == nil {
			continue
		}
		prefix, tag := name[2], name[3]
		var state struct {
			Record string `redis:"place"`
			Second int64  `redis:"second"`
			Next   int64  `redis:"next"`
			Top    int64  `redis:"top"`
		}
		if err := c.HMGet(ctx, key, "place", "second", "next", "top").Scan(&state); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		if state.Record == "" || strings.Contains(state.Record, tagsTerm) {
			continue // it gives no keys
		}

		status := strategies.Status{Sequence: s.name + ",prefix=" + prefix, Primary: primary}
		class, epoch := splitRecord(state.Record)
		status.Class = class
		if tag != "" {
			_, _ = fmt.Sscanf(class, "%d/", &status.Primary) // the tags share a client, so their records tell them apart
		}
		if name[1] != "mark:" {
			status.Sequence += ",mode=counter"
			if status.Position, err = c.Get(ctx, "icr:"+prefix+tag).Int64(); err != nil && !errors.Is(err, redis.Nil) {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
			status.Position = max(status.Position, state.Top) // a missing counter resumes above that
		} else if state.Second > 0 {
			status.Position = (state.Second-epoch)<<32 + clockBit + state.Next - 1
		}
		found = append(found, status)
	}
	return found, nil
}

// splitRecord takes the epoch out of a record such as "2/3 epoch 1704067200". The question mark
// of a fenced primary stays.
func splitRecord(record string) (class string, epoch int64) {
	class, rest, _ := strings.Cut(record, epochTerm)
	digits := strings.TrimSuffix(rest, "?")
	epoch, _ = strconv.ParseInt(digits, 10, 64) // mode=counter has none
	return class + rest[len(digits):], epoch
}

// scan returns the keys that match a pattern, from all masters of a Cluster.
func scan(ctx context.Context, c redis.UniversalClient, pattern string) (keys []string, err error) {
	var mu sync.Mutex
	scanNode := func(node redis.Cmdable) error {
		for cursor := uint64(0); ; {
			page, next, err := node.Scan(ctx, cursor, pattern, 1000).Result()
			mu.Lock()
			keys = append(keys, page...)
			mu.Unlock()
			cursor = next
			if err != nil || cursor == 0 {
				return err
			}
		}
	}
	if cluster, ok := c.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error { return scanNode(master) })
	} else {
		err = scanNode(c)
	}
	slices.Sort(keys)
	return slices.Compact(keys), err // SCAN may return a key twice
}
