! Knows nothing of gemmd. Checks DGEMM and DSYRK, on parts of larger arrays, against MATMUL.
program product
    implicit none
    integer, parameter :: m = 150, n = 130, k = 170, pad = 3
    double precision, save :: a(k + pad, m), b(k, n), c(m + pad, m), expected(m + pad, m), square(m, m)
    integer :: j

    call random_number(a)
    call random_number(b)
    call random_number(c)
    expected = c
    expected(:m, :n) = 2 * matmul(transpose(a(:k, :)), b) - c(:m, :n)
    call dgemm('Transpose', 'n', m, n, k, 2d0, a, k + pad, b, k, -1d0, c, m + pad)

    square = matmul(transpose(a(:k, :)), a(:k, :))
    do j = 1, m
        expected(j:m, j) = square(j:, j) + 3 * expected(j:m, j)
    end do
    call dsyrk('l', 'T', m, k, 1d0, a, k + pad, 3d0, c, m + pad)

    if (.not. all(abs(c - expected) < 1d-10)) error stop 'wrong'
    print '(a)', 'right'
end program
