from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from gramstep.backends.cpu.blas import serial_blas


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_any_thread_can_limit_the_blas_and_another_can_restore_it():
    with serial_blas():
        pass
    before, limit = blas_threads(), serial_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(limit.__enter__).result()
        assert set(other.submit(blas_threads).result()) == {1}
    limit.__exit__(None, None, None)
    assert blas_threads() == before
