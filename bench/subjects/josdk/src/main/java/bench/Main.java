package bench;

import io.javaoperatorsdk.operator.Operator;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicLong;

/** The benchmark's operator on the Java Operator SDK. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    var passes = new AtomicLong();
    new Thread(() -> report(passes)).start();

    // Nothing here changes what it reads from a cache, so no copies are needed.
    var operator = new Operator(config -> config.withCloneSecondaryResourcesWhenGettingFromCache(false));
    if ("census".equals(System.getenv("BENCH_ROLE"))) {
      operator.register(new CensusReconciler(passes));
    } else {
      operator.register(new SiteReconciler(passes));
    }
    try {
      operator.start();
    } catch (RuntimeException error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  /** Answers each line of input with the number of passes, and ends the process when the driver has gone. */
  private static void report(AtomicLong passes) {
    for (var lines = new Scanner(System.in); lines.hasNextLine(); lines.nextLine()) {
      System.out.println(passes.get());
    }
    System.exit(0);
  }
}
