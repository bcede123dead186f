package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// A store is the primaries in IDGEN_STORE: either databases or Redis servers.
type store struct {
	dbs     []*gorm.DB
	clients []redis.UniversalClient
	closers []io.Closer

	table, gaplessTable, ticketPrefix, hashTags string
	timeout                                     time.Duration
}

// newStore declares the flags that say how the application has configured its store.
func newStore(in *invocation) *store {
	s := new(store)
	in.flags.StringVar(&s.table, "table", "", "Config.Table of segment and ticket")
	in.flags.StringVar(&s.gaplessTable, "gapless-table", "", "Config.Table of gapless")
	in.flags.StringVar(&s.ticketPrefix, "ticket-prefix", "", "Config.TablePrefix of ticket")
	in.flags.StringVar(&s.hashTags, "hash-tags", "", "Config.HashTags of redis, separated by commas")
	in.flags.DurationVar(&s.timeout, "timeout", 30*time.Second, "how long to wait for the store")
	return s
}

// use calls work with the servers in a list of URLs.
func (s *store) use(urls string, work func(context.Context) error) error {
	defer func() {
		for _, closer := range s.closers {
			_ = closer.Close() // the work is done
		}
	}()
	for i, text := range strings.Fields(urls) {
		if err := s.add(text); err != nil {
			return usagef("URL %d in IDGEN_STORE: %w", i+1, err)
		}
	}
	switch {
	case len(s.dbs)+len(s.clients) == 0:
		return usagef("IDGEN_STORE is not set (see idgen help)")
	case len(s.dbs) > 0 && len(s.clients) > 0:
		return usagef("IDGEN_STORE has both SQL and Redis servers (give the primaries of one store)")
	case s.timeout <= 0:
		return usagef("the timeout %v is not positive", s.timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	return work(ctx)
}

// errMalformed stands in for the errors of parsers, which may quote a password.
var errMalformed = errors.New("it is malformed or has a bad option (give a URL as in idgen help, not a driver's DSN, and percent-encode the password)")

// add prepares one server. It connects to none yet, so one that is down does not hide the others.
func (s *store) add(text string) error {
	if path, ok := strings.CutPrefix(text, "sqlite:"); ok {
		if _, err := os.Stat(path); err != nil { // the driver would create it
			return err
		}
		return s.addSQL(sqlite.Open(fmt.Sprintf("%s?_pragma=busy_timeout(%d)", path, min(s.timeout.Milliseconds(), math.MaxInt32))))
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Fragment != "" || strings.Contains(u.Path, "@"):
		return errMalformed
	case u.Hostname() == "": // the drivers would choose one
		return errors.New("it names no host (see idgen help)")
	}
	switch scheme, topology, _ := strings.Cut(u.Scheme, "+"); {
	case scheme == "redis" || scheme == "rediss":
		u.Scheme = scheme
		return s.addRedis(u.String(), topology)
	case u.Scheme == "postgres" || u.Scheme == "postgresql":
		return s.addSQL(postgres.Open(text))
	case u.Scheme == "mysql":
		config, err := mysqldriver.ParseDSN(fmt.Sprintf("tcp(%s)/%s?%s", u.Host, strings.TrimPrefix(u.EscapedPath(), "/"), u.RawQuery))
		if err != nil {
			return errMalformed
		}
		config.User = u.User.Username()
		config.Passwd, _ = u.User.Password()
		return s.addSQL(mysql.New(mysql.Config{DSN: config.FormatDSN(), SkipInitializeWithVersion: true}))
	}
	return errors.New("it does not start with mysql, postgres, sqlite or redis")
}

func (s *store) addSQL(dialector gorm.Dialector) error {
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	if err != nil && dialector.Name() != "sqlite" {
		return errMalformed
	} else if err != nil {
		return err
	}
	pool, err := db.DB()
	if err == nil {
		s.dbs, s.closers = append(s.dbs, db), append(s.closers, pool)
	}
	return err
}

func (s *store) addRedis(url, topology string) error {
	var client redis.UniversalClient
	switch topology {
	case "":
		if options, err := redis.ParseURL(url); err == nil {
			client = redis.NewClient(options)
		}
	case "cluster":
		if options, err := redis.ParseClusterURL(url); err == nil {
			client = redis.NewClusterClient(options)
		}
	case "sentinel":
		// The client panics over the routing options.
		if options, err := redis.ParseFailoverURL(url); err == nil && !options.RouteByLatency && !options.RouteRandomly {
			client = redis.NewFailoverClient(options)
		}
	}
	if client == nil {
		return errMalformed
	}
	s.clients, s.closers = append(s.clients, client), append(s.closers, client)
	return nil
}

// The drivers would log failures that the command reports anyway.
func init() {
	redis.SetLogger(silent{})
	_ = mysqldriver.SetLogger(&mysqldriver.NopLogger{})
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}
