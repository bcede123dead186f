package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Redis is a real Redis server.
type Redis struct {
	*Process
	Client *redis.Client
}

// StartRedis starts a server without persistence. Each of config is a line of redis.conf.
func StartRedis(t T, config ...string) *Redis { return startRedis(t, findRedis(t), nil, config) }

// StartValkey is StartRedis for Valkey.
func StartValkey(t T) *Redis { return startRedis(t, find(t, "Valkey", "valkey-server", nil), nil, nil) }

func findRedis(t T) string { return find(t, "Redis", "redis-server", nil) }

func startRedis(t T, server string, args, config []string) *Redis {
	t.Helper()
	port := reservePort(t)
	p := &Process{t: t, Addr: address(port), Dir: tempDir(t)}
	file := filepath.Join(p.Dir, "redis.conf")
	config = append([]string{fmt.Sprint("port ", port), "bind 127.0.0.1"}, config...)
	if args == nil {
		config = append(config, `save ""`, "repl-diskless-sync-delay 0")
	}
	require.NoError(t, os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600))
	r := &Redis{p, RedisClient(t, p.Addr)}
	p.command = append([]string{server, file}, args...)
	p.ready = func() error {
		probe := redis.NewClient(&redis.Options{Addr: p.Addr, MaxRetries: -1, DialerRetries: 1})
		return errors.Join(probe.Ping(context.Background()).Err(), probe.Close())
	}
	p.launch()
	return r
}

// RedisClient returns a client with default options.
func RedisClient(t T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Miniredis starts an embedded server.
func Miniredis(t T) (*miniredis.Miniredis, *redis.Client) {
	server, err := miniredis.Run()
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server, RedisClient(t, server.Addr())
}

// Do runs a command that must work.
func (r *Redis) Do(args ...any) {
	r.t.Helper()
	require.NoError(r.t, r.Client.Do(context.Background(), args...).Err())
}

// Follow makes r a replica of the server at addr, and waits until it has caught up.
func (r *Redis) Follow(addr string) {
	host, port, _ := net.SplitHostPort(addr)
	r.Do("REPLICAOF", host, port)
	r.await("master_link_status:up", "INFO", "replication")
}

// Info returns a field of INFO.
func (r *Redis) Info(section, field string) string {
	r.t.Helper()
	_, rest, found := strings.Cut(r.Client.Info(context.Background(), section).Val(), "\n"+field+":")
	require.True(r.t, found, "INFO %s has no %s", section, field)
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// StartOneNodeCluster starts a Cluster whose only master has all slots. To a client that is not
// told of the Cluster, it is like a proxy that hides one.
func StartOneNodeCluster(t T) *Redis {
	node := StartRedis(t, "cluster-enabled yes", fmt.Sprint("cluster-port ", reservePort(t)))
	node.Do("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
	node.await("cluster_state:ok", "CLUSTER", "INFO")
	return node
}

func (r *Redis) await(text string, command ...any) {
	r.t.Helper()
	WaitUntil(r.t, fmt.Sprint(command...), func() error {
		reply, err := r.Client.Do(context.Background(), command...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), text) {
			err = fmt.Errorf("no %q in %v", text, reply)
		}
		return err
	})
}

// StartSentinel watches a master that has a replica, and returns a client that follows failovers.
func StartSentinel(t T, master *Redis) func() redis.UniversalClient {
	sentinel := startRedis(t, findRedis(t), []string{"--sentinel"}, []string{
		"sentinel monitor main " + strings.Replace(master.Addr, ":", " ", 1) + " 1",
		"sentinel down-after-milliseconds main 500", "sentinel failover-timeout main 2000",
	})
	sentinel.await("master-link-status:ok", "SENTINEL", "REPLICAS", "main")
	return func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	}
}

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	Masters, Replicas []*Redis
	// Tags has a hash tag of each master.
	Tags []string
}

// StartCluster starts a cluster, with or without a replica for each master.
func StartCluster(t T, replicas bool) *Cluster {
	c, ctx := &Cluster{Tags: []string{"b", "c", "a"}}, context.Background() // slots 3300, 7365, 15495
	var firstPort, firstBus string
	join := func() *Redis {
		bus := strconv.Itoa(reservePort(t))
		node := StartRedis(t, "cluster-enabled yes", "cluster-node-timeout 1000", "cluster-require-full-coverage no",
			"cluster-replica-validity-factor 0", "cluster-port "+bus)
		if firstBus == "" {
			_, firstPort, _ = net.SplitHostPort(node.Addr)
			firstBus = bus
		}
		node.Do("CLUSTER", "MEET", "127.0.0.1", firstPort, firstBus)
		return node
	}
	for i := range 3 {
		master := join()
		c.Masters = append(c.Masters, master)
		master.Do("CLUSTER", "ADDSLOTSRANGE", i*16384/3, (i+1)*16384/3-1)
		if replicas {
			c.Replicas = append(c.Replicas, join())
		}
	}
	for i, replica := range c.Replicas {
		id := c.Masters[i].Client.ClusterMyID(ctx).Val()
		WaitUntil(t, "replicating", func() error { return replica.Client.ClusterReplicate(ctx, id).Err() })
		replica.await("master_link_status:up", "INFO", "replication")
		for _, master := range c.Masters {
			master.await("slave "+id, "CLUSTER", "NODES")
		}
	}
	for _, node := range slices.Concat(c.Masters, c.Replicas) {
		node.await("cluster_slots_ok:16384", "CLUSTER", "INFO")
		node.await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return c
}

// NewClient returns a client with default options. The caller closes it.
func (c *Cluster) NewClient() redis.UniversalClient {
	var options redis.ClusterOptions
	for _, node := range slices.Concat(c.Masters, c.Replicas) {
		options.Addrs = append(options.Addrs, node.Addr)
	}
	return redis.NewClusterClient(&options)
}
