// Package otelidgen gives idgen OpenTelemetry metrics, and a span for each wait on a store. Call
// its New in place of idgen.New:
//
//	ids := otelidgen.New(segment.New(db))
//
// Each metric and span has the attribute idgen.sequence, such as "segment,prefix=order".
//
//	idgen.cached                gauge      keys that are reserved and not yet handed out
//	idgen.room                  gauge      keys left until the end of the narrowest field
//	idgen.reservations          counter    requests to the store that gave keys
//	idgen.errors                counter    failed requests, also those that no caller noticed
//	idgen.waits                 counter    calls that had to wait for the store
//	idgen.jumps                 counter    skips ahead after a possible loss
//	idgen.reservation.duration  histogram  seconds that a request took
//	idgen.wait.duration         histogram  seconds that a caller waited
//
// After a failure, the histograms and the span also have the attribute error.type.
package otelidgen

import (
	"cmp"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	scope       = "github.com/gorm-idgen/idgen/otelidgen"
	sequenceKey = attribute.Key("idgen.sequence")
)

// Config holds the settings. A zero field means the default.
type Config struct {
	// Plugin is the plugin's own settings. Its hooks are still called.
	Plugin idgen.Config
	// MeterProvider keeps reporting the plugin after its Close, so that the last counts are
	// exported. Default: the global one.
	MeterProvider metric.MeterProvider
	// TracerProvider makes the spans. Default: the global one.
	TracerProvider trace.TracerProvider
}

// New is idgen.New with metrics and spans, which go to the global providers.
func New(list ...strategies.Strategy) *idgen.Plugin { return Config{}.New(list...) }

// New returns a plugin with these settings. If OpenTelemetry refuses an instrument, the error goes
// to otel.Handle and the plugin still works.
func (c Config) New(list ...strategies.Strategy) *idgen.Plugin {
	meter := cmp.Or(c.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	h := hooks{
		next:     c.Plugin,
		tracer:   cmp.Or(c.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		reserves: seconds(meter, "idgen.reservation.duration", "Duration of requests to the store."),
		waits:    seconds(meter, "idgen.wait.duration", "Time that callers waited for the store."),
	}
	c.Plugin.OnReserve, c.Plugin.OnWait = h.onReserve, h.onWait
	plugin := c.Plugin.New(list...)
	observe(meter, plugin)
	return plugin
}

func report(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
