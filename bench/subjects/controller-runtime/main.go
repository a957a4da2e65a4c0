// The benchmark's operator on controller-runtime.
package main

import (
	"bufio"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil)))
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	var passes atomic.Int64
	go report(&passes)

	scheme := runtime.NewScheme()
	addToScheme(scheme)
	builtIn := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme)
	if err := builtIn.AddToScheme(scheme); err != nil {
		return err
	}
	// This configuration has no client-side rate limit. On loopback, gzip would only cost CPU.
	cluster := ctrl.GetConfigOrDie()
	cluster.DisableCompression = true
	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:     scheme,
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Controller: config.Controller{MaxConcurrentReconciles: 16},
		Metrics:    metrics.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	setUp := setUpSites
	if os.Getenv("BENCH_ROLE") == "census" {
		setUp = setUpCensus
	}
	if err := setUp(manager, &passes); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

// report answers each line of input with the number of passes, and ends the process when the driver has gone.
func report(passes *atomic.Int64) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(passes.Load())
	}
	os.Exit(0)
}
