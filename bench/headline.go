package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	bwmarrin "github.com/bwmarrin/snowflake"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/sony/sonyflake"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

// Payload is what all models have besides their key.
type Payload struct {
	UserID int64
	Note   string `gorm:"size:40"`
}

type (
	redisRow struct {
		ID int64 `idgen:"redis,prefix=order"`
		Payload
	}
	incrRow struct {
		ID int64 `idgen:"redis,mode=incr"`
		Payload
	}
	segmentRow struct {
		ID int64 `idgen:"segment"`
		Payload
	}
	shardedRow struct {
		ID int64 `idgen:"segment,shard=UserID,shards=1024"`
		Payload
	}
	shardedRedisRow struct {
		ID int64 `idgen:"redis,shard=UserID,shards=1024"`
		Payload
	}
	uuidRow struct {
		ID string `gorm:"size:36" idgen:"uuid"`
		Payload
	}
	plainRow struct {
		ID int64
		Payload
	}

	incrHookRow struct {
		ID int64
		Payload
		client *redis.Client
	}
	bwmarrinHookRow plainRow
	uuidHookRow     struct {
		ID string `gorm:"size:36"`
		Payload
	}
)

var (
	hookNode *bwmarrin.Node
	presets  atomic.Int64
)

func (r *incrHookRow) BeforeCreate(db *gorm.DB) (err error) {
	r.ID, err = r.client.Incr(db.Statement.Context, "hook").Result()
	return err
}

func (r *bwmarrinHookRow) BeforeCreate(*gorm.DB) error {
	r.ID = hookNode.Generate().Int64()
	return nil
}

func (r *uuidHookRow) BeforeCreate(*gorm.DB) error {
	id, err := uuid.NewV7()
	r.ID = id.String()
	return err
}

// create is the side that creates so many rows in each statement. prepare may be nil.
func create[T any](db *gorm.DB, rows int, prepare func(*T)) side {
	return func(n int) func() {
		all := make([]T, n*rows)
		for i := 0; prepare != nil && i < len(all); i++ {
			prepare(&all[i])
		}
		return func() {
			for i := range n {
				if rows == 1 {
					check(db.Create(&all[i]).Error)
				} else {
					check(db.Create(all[i*rows : (i+1)*rows]).Error)
				}
			}
		}
	}
}

func preset(r *plainRow) { r.ID = presets.Add(1) }

// next spells its loop out, since a call through a closure would cost as much as a cached key.
func next(ctx context.Context, seq *idgen.Sequence) side {
	return func(n int) func() {
		return func() {
			for range n {
				if _, err := seq.Next(ctx); err != nil {
					check(err)
				}
			}
		}
	}
}

func nextN(seq *idgen.Sequence, keys int) side {
	return func(n int) func() {
		dst := make([]int64, keys)
		return repeat(func() { check(seq.NextN(ctx, dst)) })(n)
	}
}

func atomicAdds(each int) side {
	return func(n int) func() {
		return func() {
			for range n * each {
				presets.Add(1)
			}
		}
	}
}

// burst is the side on which an operation is many of s after a rest, in which the clock catches up.
func burst(size int, s side) side {
	return func(n int) func() {
		time.Sleep(60 * time.Millisecond)
		return s(n * size)
	}
}

// afterPause is the side of a caller that has been idle, as under light traffic.
func afterPause(s side) side { return burst(1, s) }

// far returns both sides of a single key and of a Create, with 1 ms added to each round trip.
func (s stores) far(ctx context.Context) (ourKey, theirKey, ourCreate, theirCreate side) {
	toRedis, toSQL := testenv.StartProxy(&t, s.redis.Addr), testenv.StartProxy(&t, s.sql.Addr)
	rdb, db := testenv.RedisClient(&t, toRedis.Addr), s.sql.NewDatabase(&t).At(toSQL.Addr).Open(&t)
	ids := idgen.New(redisid.New(rdb))
	t.Cleanup(func() { _ = ids.Close() })
	check(errors.Join(db.Use(ids), db.AutoMigrate(&redisRow{}, &incrHookRow{})))
	toRedis.Delay(time.Millisecond)
	toSQL.Delay(time.Millisecond)
	return next(ctx, must(ids.Sequence("redis,prefix=order"))), repeat(func() { check(rdb.Incr(ctx, "plain").Err()) }),
		create[redisRow](db.WithContext(ctx), 1, nil), create(db.WithContext(ctx), 1, func(r *incrHookRow) { r.client = rdb })
}

// A row is one comparison. An operation has so many keys.
type row struct {
	work, against string
	goal          float64
	keys          int
	ours, theirs  side
}

func (s stores) headline() {
	ids := s.plugin()
	hookNode = must(bwmarrin.NewNode(1))
	sony := must(sonyflake.New(sonyflake.Settings{MachineID: func() (uint16, error) { return 1, nil }}))
	ours := s.database(ids, "", &redisRow{}, &incrRow{}, &segmentRow{}, &plainRow{})
	theirs := s.database(nil, "", &plainRow{}, &incrHookRow{})
	cached, flake := must(ids.Sequence("segment")), must(ids.Sequence("snowflake"))
	ordered, tickets := must(ids.Sequence("redis,prefix=order")), must(ids.Sequence("ticket"))
	uncached := must(ids.Sequence("segment,prefix=uncached,step=1"))
	request, cancel := context.WithCancel(ctx)
	defer cancel()
	incr := repeat(func() { check(s.redis.Client.Incr(ctx, "plain").Err()) })
	ddl, bare := "CREATE TABLE tickets (id BIGINT AUTO_INCREMENT PRIMARY KEY, title CHAR(1) UNIQUE)", "REPLACE INTO tickets (title) VALUES ('a')"
	if *postgres { // which has no REPLACE
		ddl, bare = "CREATE TABLE tickets AS SELECT 0::bigint AS id", "UPDATE tickets SET id = id + 1 RETURNING id"
	}
	pool := testenv.Pool(&t, theirs)
	must(pool.Exec(ddl))
	replace := func() { must(pool.Exec(bare)) }
	hook := func(r *incrHookRow) { r.client = s.redis.Client }
	user := func(p *Payload) { p.UserID = rand.Int64N(1_000_000) }
	farNext, farIncr, farOurs, farTheirs := s.far(request)

	header("Work", "Against", "Ours, a key", "Theirs", "Ratio", "Goal")
	for _, r := range slices.Concat([]row{
		{"Cached `Next`", "one atomic add", 0.67, 1, next(ctx, cached), atomicAdds(1)},
		{"Cached `NextN` of 1,000", "one atomic add", 10, 1000, nextN(cached, 1000), atomicAdds(1000)},
		{"`snowflake`, a burst of 200,000", "bwmarrin/snowflake", 4, 200_000, burst(200_000, next(ctx, flake)), burst(200_000, repeat(func() { hookNode.Generate() }))},
		{"`snowflake`, a burst of 2,000", "sony/sonyflake", 0, 2000, burst(2000, next(ctx, flake)), burst(2000, repeat(func() { must(sony.NextID()) }))},
		{"`snowflake.Sonyflake`, a burst of 2,000", "sony/sonyflake", 0, 2000, burst(2000, next(ctx, s.flakes(snowflake.Sonyflake))), burst(2000, repeat(func() { must(sony.NextID()) }))},
		{"`snowflake.JavaScript`, a burst of 2,000", "bwmarrin/snowflake", 0, 2000, burst(2000, next(ctx, s.flakes(snowflake.JavaScript))), burst(2000, repeat(func() { hookNode.Generate() }))},
		{"`redis`, 64 callers", "INCR for each key", 4, 64, together(64, next(ctx, ordered)), together(64, incr)},
		{"`redis`, 64 callers, cancellable context", "INCR for each key", 4, 64, together(64, next(request, ordered)), together(64, incr)},
		{"`redis`, one caller", "INCR for each key", 0.5, 1, next(ctx, ordered), incr},
		{"`redis`, one caller, cancellable context", "INCR for each key", 0.6, 1, next(request, ordered), incr},
		{"`redis`, one caller, cancellable context, 1 ms to Redis", "INCR for each key", 0, 1, farNext, farIncr},
		{"`Create` of one `redis` row", "a hook that calls INCR", 0.95, 1, create[redisRow](ours, 1, nil), create(theirs, 1, hook)},
		{"`Create` of one `redis,mode=incr` row", "the same hook", 0, 1, create[incrRow](ours, 1, nil), create(theirs, 1, hook)},
		{"`Create` of one `redis` row, cancellable context", "the same hook", 0.9, 1, create[redisRow](ours.WithContext(request), 1, nil), create(theirs.WithContext(request), 1, hook)},
		{"`Create` of one `redis` row, 1 ms to both servers", "the same hook", 0, 1, farOurs, farTheirs},
		{"`Create` of 1,000 `redis` rows", "the same hook", 5, 1000, create[redisRow](ours, 1000, nil), create(theirs, 1000, hook)},
		{"`Create` of one `segment` row", "keys already set", 0.95, 1, create[segmentRow](ours, 1, nil), create(theirs, 1, preset)},
		{"Dry-run `Create` of 1,000 `segment` rows", "keys already set", 0.8, 1000, create[segmentRow](dry(ours), 1000, nil), create(dry(theirs), 1000, preset)},
		{"Dry-run `Create` of one `segment` row", "a hook that calls bwmarrin", 0.95, 1, create[segmentRow](dry(ours), 1, nil), create[bwmarrinHookRow](dry(theirs), 1, nil)},
		{"Dry-run `Create` of 1,000 `uuid` strings", "a hook that calls `uuid.NewV7`", 1.4, 1000, create[uuidRow](dry(ours), 1000, nil), create[uuidHookRow](dry(theirs), 1000, nil)},
		{"Dry-run `Create` of one untagged row", "no plugin", 0, 1, create[plainRow](dry(ours), 1, nil), create[plainRow](dry(theirs), 1, nil)},
		{"Dry-run `Create` of 1,000 `segment` rows, `shards=1024`", "keys already set", 0, 1000, create(dry(ours), 1000, func(r *shardedRow) { user(&r.Payload) }), create(dry(theirs), 1000, preset)},
		{"Dry-run `Create` of 1,000 `redis` rows, `shards=1024`", "keys already set", 0.6, 1000, create(dry(ours), 1000, func(r *shardedRedisRow) { user(&r.Payload) }), create(dry(theirs), 1000, preset)},
		{"`ticket`, one caller", "REPLACE for each key", 0.6, 1, next(ctx, tickets), repeat(replace)},
		{"`ticket`, one caller after a pause", "REPLACE after a pause", 0, 1, afterPause(next(ctx, tickets)), afterPause(repeat(replace))},
		{"`segment,step=1`, one caller", "REPLACE for each key", 0, 1, next(ctx, uncached), repeat(replace)},
		{"`segment,step=1`, one caller after a pause", "REPLACE after a pause", 0, 1, afterPause(next(ctx, uncached)), afterPause(repeat(replace))},
		{"`ticket`, `NextN` of 100", "REPLACE for each key", 0, 100, nextN(tickets, 100), func(n int) func() { return repeat(replace)(100 * n) }},
	}, s.upserts(ids), encodings(dry(ours), dry(theirs)), s.numbers()) {
		if !selected.MatchString(r.work) {
			continue
		}
		p, goal := careful, ""
		if r.keys >= 2000 || strings.Contains(r.work, "pause") {
			p = pace{rounds: 15} // one burst is a round
		}
		if strings.Contains(r.work, ",000 rows") || r.keys == 100_000 { // where their side takes long
			p = pace{rounds: 5}
		}
		if r.goal > 0 {
			goal = fmt.Sprint(r.goal)
		}
		ratio, a, b := p.compare(r.ours, r.theirs)
		line(r.work, r.against, duration(a/float64(r.keys)), duration(b/float64(r.keys)), fmt.Sprintf("%.2f", ratio), goal)
	}
}
