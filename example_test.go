package idgen_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/glebarez/sqlite"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type Order struct {
	ID     int64 `gorm:"primaryKey" idgen:"redis,prefix=order"`
	UserID int64
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openDB stands for gorm.Open with your own driver.
func openDB() *gorm.DB {
	db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
	check(err)
	return db
}

func Example() {
	server, err := miniredis.Run()
	check(err)
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	ids := idgen.New(redisid.New(rdb))
	defer ids.Close()

	keys := map[int64]bool{}
	for _, shard := range []*gorm.DB{openDB(), openDB()} {
		check(shard.Use(ids)) // one plugin serves any number of databases
		for _, table := range []string{"orders_00", "orders_01"} {
			check(shard.Table(table).AutoMigrate(&Order{}))
			order := Order{UserID: 7}
			check(shard.Table(table).Create(&order).Error)
			keys[order.ID] = true
		}
	}
	fmt.Println(len(keys), "distinct keys")
	// Output: 4 distinct keys
}

// The strategy uuid needs no store.
func Example_uuid() {
	type Site struct {
		ID     string `idgen:"uuid"` // version 7
		Legacy string `idgen:"uuid,version=1"`
		MD5    string `idgen:"uuid,version=3,from=Host,namespace=dns,format=hex"`
		SHA1   string `idgen:"uuid,version=5,from=Host,namespace=dns"`
		Host   string
	}
	db, ids := openDB(), idgen.New()
	defer ids.Close()
	check(db.Use(ids))
	check(db.AutoMigrate(&Site{}))

	site := Site{Host: "www.example.com"}
	check(db.Create(&site).Error)
	fmt.Printf("versions %c and %c\n%s\n%s\n", site.ID[14], site.Legacy[14], site.MD5, site.SHA1)
	// Output:
	// versions 7 and 1
	// 5df418813aed351588a72f4a814cf09e
	// 2ed6657d-e927-568b-95e1-2665a8aea6a2
}

// The key of gorm.Model is tagged on the embedding. Any other column can have a tag too.
func Example_orderNumber() {
	type Invoice struct {
		gorm.Model `idgen:"segment"`
		Number     string `gorm:"uniqueIndex" idgen:"segment,prefix=invoice,start=1000,format=INV-%06d"`
	}
	db := openDB()
	ids := idgen.New(segment.New(db))
	defer ids.Close()
	check(db.Use(ids))
	check(db.AutoMigrate(&Invoice{}))

	var invoice Invoice
	check(db.Create(&invoice).Error)
	fmt.Println(invoice.ID, invoice.Number)
	// Output: 1 INV-001000
}

// Two instances of one strategy need different names.
func Example_twoInstances() {
	type Parcel struct {
		ID       int64 `idgen:"segment"`
		Tracking int64 `idgen:"carrier,start=500"`
	}
	db := openDB()
	ids := idgen.New(segment.New(openDB()), segment.Config{Name: "carrier"}.New(openDB()))
	defer ids.Close()
	check(db.Use(ids))

	var parcel Parcel
	check(idgen.Fill(db, &parcel))
	fmt.Println(parcel.ID, parcel.Tracking)
	// Output: 1 500
}

// memory keeps its counters in a map. A real strategy keeps them where a crash cannot take them.
type memory struct {
	mu       sync.Mutex
	counters map[string]int64
}

func (*memory) Name() string { return "memory" }

func (m *memory) Open(spec strategies.Spec) (strategies.Source, error) {
	reserve := func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		last := max(m.counters[spec.Prefix], req.Floor)
		m.counters[spec.Prefix] = last + req.Count
		return strategies.Block{First: last + 1, Count: req.Count}, nil
	}
	return strategies.Source{Reserve: reserve, Options: []string{"prefix", "step"}, Dense: true}, nil
}

// A strategy of your own only reserves numbers. It gets caching, batching, deadlines and the
// options start, shard and format from idgen.
func Example_ownStrategy() {
	type Note struct {
		ID string `idgen:"memory,prefix=note,step=100,start=7,format=N%d"`
	}
	db, ids := openDB(), idgen.New(&memory{counters: map[string]int64{}})
	defer ids.Close()
	check(db.Use(ids))
	check(db.AutoMigrate(&Note{}))

	notes := make([]Note, 2)
	check(db.Create(&notes).Error)
	fmt.Println(notes)
	// Output: [{N7} {N8}]
}

func ExampleValidate() {
	type Typo struct {
		ID int64 `idgen:"segment,prefx=order"`
	}
	db := openDB()
	ids := idgen.New(segment.New(db))
	defer ids.Close()
	check(db.Use(ids))

	err := idgen.Validate(db, &Typo{})
	fmt.Println(errors.Is(err, idgen.ErrInvalidTag))
	fmt.Println(err)
	// Output:
	// true
	// idgen: Typo.ID: unknown option "prefx" (segment takes assign, prefix, step, start, end, shard, shards, format, scope, reset, at, zone, yearstart)
}

func ExamplePlugin_Sequence() {
	ids := idgen.New(segment.New(openDB()))
	defer ids.Close()
	seq, err := ids.Sequence("segment,prefix=receipt")
	check(err)

	one, err := seq.Next(context.Background())
	check(err)
	batch := make([]int64, 3)
	check(seq.NextN(context.Background(), batch))
	fmt.Println(one, batch)
	// Output: 1 [2 3 4]
}

func ExamplePlugin_Close() {
	ids := idgen.New(segment.New(openDB()))
	seq, err := ids.Sequence("segment")
	check(err)
	check(ids.Close())

	_, err = seq.Next(context.Background())
	fmt.Println(errors.Is(err, idgen.ErrClosed))
	// Output: true
}

func ExamplePlugin_Ready() {
	type Account struct {
		ID int64 `idgen:"segment,prefix=account"`
	}
	db, ids := openDB(), idgen.New(segment.New(openDB()))
	defer ids.Close()
	check(db.Use(ids))
	check(idgen.Validate(db, &Account{})) // tells the plugin which sequences there are

	fmt.Println(ids.Ready(context.Background()))
	// Output: <nil>
}

func ExamplePlugin_Stats() {
	ids := idgen.New(&memory{counters: map[string]int64{}})
	defer ids.Close()
	seq, err := ids.Sequence("memory,prefix=order,step=1000")
	check(err)
	check(seq.NextN(context.Background(), make([]int64, 10)))

	for _, s := range ids.Stats() {
		fmt.Println(s.Sequence, "cached:", s.Cached, "reservations:", s.Reservations, "errors:", s.Errors)
	}
	// Output: memory,prefix=order cached: 990 reservations: 1 errors: 0
}

func ExampleConfig() {
	config := idgen.Config{OnReserve: func(r idgen.Reservation) {
		fmt.Println(r.Sequence, "reserved", r.Block.Count, "up to", r.Block.Last()) // feed r.Duration and r.Err to your metrics
	}}
	ids := config.New(segment.New(openDB()))
	defer ids.Close()
	seq, err := ids.Sequence("segment,step=1")
	check(err)
	check(seq.NextN(context.Background(), make([]int64, 50)))
	// Output: segment,prefix=default reserved 50 up to 50
}
