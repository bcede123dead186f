// Package redisid takes keys from Redis.
//
//	ID int64 `idgen:"redis,prefix=order"`
//
//	0 | 31 bits: seconds since the epoch | 32 bits: sequence
//
// By default a script derives the sequence from the server's clock, so a server that has lost its
// data still resumes above all that it issued. With mode=incr the sequence is a daily INCRBY, as
// in the widespread Java recipe and with its limits. With mode=counter the whole key is a dense
// counter below 2^53.
//
// The scripts are in the directory lua. clock_reserve.lua shows what a failover does to the
// default mode, and counter_state.lua what it does to mode=counter.
//
// Standalone servers, Sentinel, Cluster, Valkey and miniredis work.
package redisid

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	defaultEpoch = 1704067200 // 2024-01-01 UTC

	// These follow the offset and stride in a server's record.
	epochTerm = " epoch "
	tagsTerm  = " tags from "
)

// Config holds the settings. A zero field means the default.
type Config struct {
	// Name is the strategy's name in tags. Default: "redis".
	Name string
	// Epoch is the zero of the seconds in a key. Default: 2024-01-01 UTC.
	Epoch time.Time
	// Zone is where a day begins, and whose wall clock mode=incr reads. Default: UTC.
	Zone *time.Location
	// DailyKey is the pattern of the Redis key that counts a day's keys.
	// Default: "icr:<prefix><yyyy:MM:dd>".
	DailyKey string
	// Stride is the distance between the keys of one primary, at most 1024. Set it above the
	// number of primaries to leave room for more. Default: the number of primaries.
	Stride int
	// HashTags makes each tag a primary, on whichever master of a Cluster owns it.
	HashTags []string
}

// Strategy is a value for idgen.New.
type Strategy struct {
	name     string
	epoch    int64 // Unix seconds
	zone     *time.Location
	dailyKey dailyKey
	stride   int64
	servers  []*server
	untagged *server // with HashTags, where a client without them would reserve
	err      error
	counting sync.WaitGroup
}

// New returns the strategy with default settings. Several clients are independent primaries, and
// every process must list them in the same order.
func New(clients ...redis.UniversalClient) *Strategy { return Config{}.New(clients...) }

// New returns the strategy with these settings.
func (c Config) New(clients ...redis.UniversalClient) *Strategy {
	s := &Strategy{name: cmp.Or(c.Name, "redis"), epoch: defaultEpoch, zone: cmp.Or(c.Zone, time.UTC)}
	if !c.Epoch.IsZero() {
		s.epoch = c.Epoch.Unix()
	}
	s.err = c.check(clients)
	if s.err != nil {
		return s
	}
	for _, client := range clients {
		s.servers = append(s.servers, newServer(client, ""))
	}
	if len(c.HashTags) > 0 {
		s.untagged, s.servers = s.servers[0], nil
		for _, tag := range c.HashTags {
			s.servers = append(s.servers, newServer(clients[0], "{"+tag+"}"))
		}
	}
	s.stride, s.err = partition.ChooseStride(len(s.servers), c.Stride)
	if s.err == nil {
		s.dailyKey, s.err = parseDailyKey(cmp.Or(c.DailyKey, "icr:<prefix><yyyy:MM:dd>"))
	}
	return s
}

func (c Config) check(clients []redis.UniversalClient) error {
	for _, client := range clients {
		if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return errors.New("a client passed to New is nil")
		}
		if _, ring := client.(*redis.Ring); ring {
			return errors.New("a Ring moves keys between servers without notice (pass New a client for each server)")
		}
	}
	if len(c.HashTags) > 0 && len(clients) != 1 {
		return fmt.Errorf("HashTags need one client, not %d", len(clients))
	}
	for i, tag := range c.HashTags {
		if tag == "" || strings.ContainsAny(tag, "{}") || slices.Index(c.HashTags, tag) != i {
			return fmt.Errorf("the hash tag %q is empty, repeated or has braces", tag)
		}
	}
	if c.Epoch.After(time.Now()) {
		return fmt.Errorf("the Epoch %v is not in the past", c.Epoch)
	}
	return nil
}

// Name implements strategies.Strategy.
func (s *Strategy) Name() string { return s.name }

// Validate says what is wrong with the settings. db.Use calls it.
func (s *Strategy) Validate() error { return s.err }

// Open implements strategies.Strategy.
func (s *Strategy) Open(spec strategies.Spec) (source strategies.Source, err error) {
	err = cmp.Or(s.err, checkPrefix(spec.Prefix))
	switch {
	case err != nil:
		return source, err
	case spec.Mode == "":
		source = s.onPrimaries(spec.Prefix, s.newClock, fmt.Sprint(epochTerm, s.epoch)).Source()
		source.Max = math.MaxInt64
	case spec.Mode == "counter":
		set := s.onPrimaries(spec.Prefix, s.newCounter, "")
		source = set.Source()
		backend.Get(source).Validator = set
		backend.Get(source).Raise = func(ctx context.Context, _ strategies.Request, floor int64) error {
			return s.raiseOnEachServer(ctx, spec.Prefix, floor)
		}
		source.Dense, source.Max = true, 1<<53-1
	case spec.Mode != "incr":
		return source, fmt.Errorf("unknown mode %q (use incr or counter, or leave it out)", spec.Mode)
	case s.stride > 1 || s.untagged != nil:
		return source, errors.New("mode=incr works on one primary only (leave the mode out, or drop the other primaries, Stride and HashTags)")
	default:
		source = s.incr(spec.Prefix)
		source.Backend = &backend.Backend{}
		source.Max = math.MaxInt64
	}
	backend.Get(source).Close = s.Close
	source.Options, source.Access = []string{"prefix", "step", "mode"}, strategies.Independent
	return source, partition.CheckShardsOption(s.stride, spec.Options["shards"])
}

func checkPrefix(prefix string) error {
	if strings.ContainsAny(prefix, "{}") {
		return fmt.Errorf("prefix %q has braces, which Redis reads as a hash tag (use Config.HashTags)", prefix)
	}
	return nil
}

// onPrimaries returns a set with a store on each primary. All clients must agree on fingerprint.
func (s *Strategy) onPrimaries(prefix string, newStore func(*server, string) partition.Store, fingerprint string) *partition.Set {
	set := &partition.Set{Stride: s.stride, ConfigFingerprint: fingerprint}
	for _, server := range s.servers {
		set.Add(newStore(server, prefix), &server.health)
	}
	if s.untagged != nil {
		set.AddSentinel(newStore(s.untagged, prefix), "the key without a hash tag", tagsTerm+s.servers[0].tag)
	}
	return set
}

// Close waits for daily counts that are on their way. The plugin's Close calls it. The clients
// stay open.
func (s *Strategy) Close() error {
	s.counting.Wait()
	return nil
}
